"""Making a probe from an uploaded OpenAPI document, or bringing one up to date with it."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from audit.actors import Actor
from probes.models import Action, Probe
from reach_platform.admin.base.pickers import Lines
from reach_platform.admin.base.record_admin import RecordAdmin, actor, require_owner, url_of
from reach_platform.admin.base.typed_addresses import AddressForm
from reach_platform.admin.base.uploads import read_openapi
from reach_platform.gateway.config.change import ChangeRefused
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.policy import teams
from reach_platform.home import UserError
from reach_platform.manifest.export import action_entry
from reach_platform.manifest.openapi import stored
from reach_platform.manifest.openapi.importer import Imported, slash_notes
from reach_platform.manifest.openapi.revision import Revision, identities
from reach_platform.manifest.validation.drafts import draft_probe


class ImportForm(AddressForm, forms.Form):
    file = forms.FileField(
        label=_("Document"), help_text=_("Swagger 2.0 or OpenAPI 3, as JSON or YAML, up to 10 MB.")
    )
    probe_id = forms.CharField(
        label=_("Probe id"),
        max_length=64,
        help_text=_("If this HTTP probe exists, its actions follow the document. What people edited stays."),
    )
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
    trusted = forms.BooleanField(
        label=_("Outsiders cannot write what this returns"),
        required=False,
        help_text=_("Unless you tick this, its reads are labelled untrusted."),
    )


def _create(entry: dict[str, Any], *, actor: Actor) -> Probe:
    draft, names = draft_probe(entry), [action["name"] for action in entry["actions"]]
    with changing(actor) as changes:
        if Probe.objects.filter(slug=entry["id"]) or Action.objects.filter(name__in=names):
            raise UserError(_("Another probe has this id."))
        changes.watch(draft.row)
        save_state(draft.row, draft.state)
        for action in entry["actions"]:
            stored.add_action(action, draft.row, changes)
    return draft.row


def _update(probe: Probe, imported: Imported, *, actor: Actor) -> Revision:
    with changing(actor) as changes:
        probe.refresh_from_db()
        # Another address suggests that another system was meant, and the id taken by mistake.
        if imported.probe["base_url"] != probe.config["base_url"]:
            message = _("Another probe has this id. To update it, give its base URL, %s.")
            raise UserError(message % probe.config["base_url"])
        revision = stored.take_changes(probe, imported.probe["actions"], imported.routes, changes)
        for entry in revision.added:
            stored.add_action(entry, probe, changes)
    return revision


def _import(given: dict[str, Any], *, actor: Actor) -> dict[str, Any]:
    """Returns what the next page shows. Raises UserError."""
    probe = (
        teams.in_view(Probe.objects.filter(slug=given["probe_id"], type="http"))
        .exclude(state=Probe.State.RETIRED)
        .first()
    )
    if probe is None:
        imported = read_openapi(**given)
        probe = _create(imported.probe, actor=actor)
        count = len(imported.probe["actions"])
        said = _("Imported %(count)d actions. Nobody may call them yet.") % {"count": count}
        return {"said": said, "skipped": imported.skipped, "notes": imported.notes[1:], "link": url_of(probe)}
    imported = read_openapi(
        **given, also=identities([action_entry(action) for action in probe.actions.all()])
    )
    revision = _update(probe, imported, actor=actor)
    counts = {
        "added": len(revision.added),
        "changed": len(revision.changed),
        "removed": len(revision.removed),
    }
    return {
        "said": _("Actions added: %(added)d. Changed: %(changed)d. Switched off: %(removed)d.") % counts,
        "revision": revision,
        "added": revision.added,
        "skipped": [*imported.skipped, *revision.skipped],
        "notes": slash_notes(revision.added),
        "link": url_of(probe),
    }


def import_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_owner(request)
    probe = teams.in_view(Probe.objects.filter(slug=request.GET.get("probe"), type="http")).first()
    initial = {"probe_id": probe.slug, "base_url": probe.config["base_url"]} if probe else None
    form = ImportForm(request.POST or None, request.FILES or None, initial=initial)
    title = _("Import an OpenAPI document")
    if form.is_valid():
        try:
            outcome = _import(form.cleaned_data, actor=actor(request))
        except (UserError, ChangeRefused) as error:
            form.add_error(None, str(error))
        else:
            return admin.page(request, "openapi_imported", None, title=title, **outcome)
    return admin.page(request, "form", None, title=title, form=form, submit=_("Import"))
