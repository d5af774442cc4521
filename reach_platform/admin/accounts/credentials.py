"""Where each person enters their own credentials. Nobody else sees or sets them, not even an admin."""

from typing import Any

from django.conf import settings
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _

from agent_reach import ProbeError
from probes import secret_checks
from probes.credentials import personal_credential, target_digest
from probes.models import Credential, Probe
from reach_platform.admin.base.record_admin import RecordAdmin, person
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config import connect_account
from reach_platform.gateway.config.user_credentials import probes_needing_credential, store_credential

_CONNECTING = "connecting_account"


def _probe(request: HttpRequest, slug: str | None) -> Probe:
    for probe in probes_needing_credential(person(request)):
        if probe.slug == slug:
            return probe
    raise Http404


def _callback_url() -> str:
    return settings.REACH_PUBLIC_URL + reverse("admin:probes_credential_callback")


@admin.register(Credential, site=site)
class CredentialAdmin(RecordAdmin):
    open_to_everyone = True

    def get_queryset(self, request: HttpRequest) -> Any:
        return Credential.objects.none()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if request.method == "POST":
            probe = _probe(request, request.POST.get("probe"))
            if "connect" in request.POST and probe.kind.config.connects_accounts:
                address, request.session[_CONNECTING] = connect_account.begin(probe, _callback_url())
                return redirect(address)
            self._store(request, probe)
            return redirect(request.path)
        user = person(request)
        entries = [
            {
                "probe": probe,
                "target": probe.kind.boundary().get("Target"),
                "digest": target_digest(probe),
                "names": [(key, key.rpartition(".")[2]) for key in probe.kind.config.personal_keys()],
                "connects": probe.kind.config.connects_accounts,
                "stored": bool(personal_credential(probe, user)),
            }
            for probe in probes_needing_credential(user)
        ]
        return self.page(request, "credentials", None, entries=entries)

    def get_urls(self) -> list[Any]:
        return [self.route("callback/", self._callback), *super().get_urls()]

    def _callback(self, request: HttpRequest) -> HttpResponse:
        kept, code = request.session.pop(_CONNECTING, None), request.GET.get("code")
        probe = kept and kept["state"] == request.GET.get("state") and _probe(request, kept["probe"])
        if not (probe and code and kept["target"] == target_digest(probe)):
            messages.error(request, _("Your account was not connected. Try again."))
            return redirect("admin:probes_credential_changelist")
        try:
            connect_account.finish(
                probe, person(request), code=code, verifier=kept["verifier"], redirect_uri=_callback_url()
            )
            messages.success(request, _("Your account is connected."))
        except ProbeError as error:
            messages.error(
                request, f"{_('Your account was not connected. Try again.')} {for_people(error.message)}"
            )
        return redirect("admin:probes_credential_changelist")

    def _store(self, request: HttpRequest, probe: Probe) -> None:
        user, form = person(request), request.POST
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
        elif faults := secret_checks.unsendable(probe.kind.config, secrets):
            messages.error(request, " ".join(faults.values()))
        else:
            store_credential(probe, user, secrets)
            messages.success(request, _("The credential is stored."))
            for warning in secret_checks.ordinary(secrets).values():
                messages.warning(request, warning)
