"""Where each person enters their own credentials. Nobody else sees or sets them, not even an admin."""

from typing import Any

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from probes.credentials import personal_credential, target_digest
from probes.models import Credential
from reach_platform.admin.base.record_admin import RecordAdmin, person
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config.user_credentials import probes_needing_credential, store_credential


@admin.register(Credential, site=site)
class CredentialAdmin(RecordAdmin):
    open_to_everyone = True

    def get_queryset(self, request: HttpRequest) -> Any:
        return Credential.objects.none()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if request.method == "POST":
            self._store(request)
            return redirect(request.path)
        user = person(request)
        entries = [
            {
                "probe": probe,
                "target": probe.kind.boundary().get("Target"),
                "digest": target_digest(probe),
                "names": [(key, key.rpartition(".")[2]) for key in probe.kind.config.personal_keys()],
                "stored": bool(personal_credential(probe, user)),
            }
            for probe in probes_needing_credential(user)
        ]
        return self.page(request, "credentials", None, entries=entries)

    def _store(self, request: HttpRequest) -> None:
        user, form = person(request), request.POST
        probe = next(
            (probe for probe in probes_needing_credential(user) if probe.slug == form.get("probe")), None
        )
        if probe is None:
            raise Http404
        secrets = {key: form.get(key, "").strip() for key in probe.kind.config.personal_keys()}
        if "remove" in form:
            store_credential(probe, user, {})
            messages.success(request, _("The credential is removed."))
        elif form.get("digest") != target_digest(probe):
            messages.error(
                request, _("The probe's target has changed. Check it, and enter the credential again.")
            )
        elif not all(secrets.values()):
            messages.error(request, _("Fill in every field."))
        else:
            store_credential(probe, user, secrets)
            messages.success(request, _("The credential is stored."))
