"""Making a probe from an uploaded OpenAPI document."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from audit.actors import Actor
from probes.models import Action, Probe
from reach_platform.admin.base.pickers import Lines
from reach_platform.admin.base.record_admin import RecordAdmin, actor, require_admin, url_of
from reach_platform.admin.base.uploads import read_openapi
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import save_state
from reach_platform.home import UserError
from reach_platform.manifest.validation.drafts import draft_action, draft_probe


class ImportForm(forms.Form):
    file = forms.FileField(
        label=_("Document"), help_text=_("Swagger 2.0 or OpenAPI 3, as JSON or YAML, up to 10 MB.")
    )
    probe_id = forms.CharField(label=_("Probe id"), max_length=64)
    base_url = forms.CharField(label=_("Base URL"), help_text=_("What the document's paths are added to."))
    tags = Lines(label=_("Only these tags, one a line"), required=False, widget=forms.Textarea({"rows": 2}))
    paths = Lines(
        label=_("Only below these paths, one a line"), required=False, widget=forms.Textarea({"rows": 2})
    )

    operations = Lines(
        label=_("Only these operations, one a line"), required=False, widget=forms.Textarea({"rows": 2})
    )
    methods = Lines(
        label=_("Only these methods, one a line"), required=False, widget=forms.Textarea({"rows": 2})
    )


def _store(entry: dict[str, Any], *, actor: Actor) -> Probe:
    probe = draft_probe(entry)
    drafts: list[Any] = [probe, *(draft_action(action, probe.row) for action in entry["actions"])]
    with changing(actor) as changes:
        if Probe.objects.filter(slug=entry["id"]) or Action.objects.filter(
            name__in=[a["name"] for a in entry["actions"]]
        ):
            raise UserError(_("Another probe has this id."))
        for draft in drafts:
            changes.watch(draft.row)
            save_state(draft.row, draft.state)
    return probe.row


def import_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_admin(request)
    title, form = _("Import an OpenAPI document"), ImportForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        try:
            imported = read_openapi(**form.cleaned_data)
            probe = _store(imported.probe, actor=actor(request))
        except UserError as error:
            form.add_error(None, str(error))
        else:
            said = _("Imported %(count)d actions. Nobody may call them yet.") % {
                "count": len(imported.probe["actions"])
            }
            outcome = {
                "said": said,
                "skipped": imported.skipped,
                "notes": imported.notes[1:],
                "link": url_of(probe),
            }
            return admin.page(request, "imported", None, title=title, **outcome)
    return admin.page(request, "form", None, title=title, form=form, submit=_("Import"))
