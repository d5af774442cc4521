"""Testing the connection, and picking actions from what was found."""

from dataclasses import asdict, replace
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent_reach import exact_json
from audit.actors import Actor
from probes.models import Action, Probe
from reach_platform.admin.base.record_admin import RecordAdmin, actor
from reach_platform.admin.base.uploads import read_openapi
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.connect import steps
from reach_platform.admin.connect.free_reading import FreeReading, readable
from reach_platform.admin.connect.offers import Offer, from_openapi, offers_of
from reach_platform.admin.connect.table_bounds import PersonForm, TableBounds
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import CONFIG, save_state, state_of
from reach_platform.gateway.monitoring import health
from reach_platform.gateway.monitoring.scores import CHECK_SECONDS
from reach_platform.home import UserError
from reach_platform.manifest.export import probe_entry
from reach_platform.manifest.openapi import stored
from reach_platform.manifest.validation.drafts import SchemaErrors, draft_action, draft_probe

_SURVEY_SECONDS = 30


class DocumentForm(forms.Form):
    file = forms.FileField(
        label=gettext_lazy("OpenAPI document"),
        help_text=gettext_lazy("Swagger 2.0 or OpenAPI 3, as JSON or YAML, up to 10 MB."),
    )


def pick_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    """What the page offered is kept in the admin's session, so that just that is saved."""
    probe = steps.probe_of(admin, request, object_id)
    slot, context = f"offers:{probe.pk}", dict[str, Any]()
    upload = DocumentForm(request.POST, request.FILES) if "upload" in request.POST else DocumentForm()
    if request.method != "POST" or slot not in request.session:
        context = _look(probe, actor(request).label)
        request.session[slot] = exact_json.dumps({"offers": [*map(asdict, context.pop("offers"))]})
    kept = exact_json.loads(request.session[slot])
    if upload.is_valid():
        try:
            imported = read_openapi(upload.cleaned_data["file"], probe.slug, probe.config["base_url"])
            kept["offers"], context["skipped"] = (
                [*map(asdict, from_openapi(imported.probe["actions"]))],
                imported.skipped,
            )
            kept["routes"] = sorted(imported.routes)
            request.session[slot] = exact_json.dumps(kept)
            context["revision"] = stored.plan(probe, imported.probe["actions"], imported.routes)
            context["skipped"] += context["revision"].skipped
        except UserError as error:
            upload.add_error("file", str(error))
    present = dict(
        Action.objects.filter(name__in=[one["entry"]["name"] for one in kept["offers"]]).values_list(
            "name", "probe"
        )
    )
    offers = [Offer(**one) for one in kept["offers"] if one["entry"]["name"] not in present]
    chosen, reading = set(request.POST.getlist("chosen")), set(request.POST.getlist("reads"))
    is_trusted = request.POST.get("outsiders") == "no"
    if probe.type == "database":
        bounds, person = TableBounds.of(probe, offers, request.POST), PersonForm(request.POST or None)
        context |= {
            "bounds": bounds,
            "person": person if settings.REACH_CHANGES == "direct" else None,
        }  # rows are for those with a grant
        context["were_included"] = bounds.were_included if request.POST else readable(probe, offers)
        included = [table for table in bounds.writable if request.POST.getlist(f"writable:{table}")]
        chosen |= {f"table:{table}" for table in (included if request.POST else context["were_included"])}
        if "peek" in request.POST and settings.REACH_CHANGES == "direct" and (user := person.user()):
            tables = sorted({offer.table for offer in offers if offer.entry["name"] in chosen} - {""})
            context["seen"] = bounds.seen_by(user, probe, tables, actor=actor(request).label)
    if "save" in request.POST:
        if "follow" in request.POST and "routes" in kept:
            _follow_document(probe, kept, actor(request))
        unchecked = set(request.POST.getlist("unchecked"))
        picked = [
            offer.answered(
                only_reads=offer.entry["name"] in reading,
                is_trusted=is_trusted,
                checks_sources=offer.entry["name"] not in unchecked,
            )
            for offer in offers
            if offer.entry["name"] in chosen
        ]
        as_offered = {offer.entry["name"]: offer.entry for offer in offers}
        if not (fault := _add(probe, picked, as_offered, context.get("bounds"), actor(request))):
            del request.session[slot]
            return redirect(steps.address("access", probe))
        messages.error(request, fault)
    context |= {
        "offers": [(offer, *_bounds_of(offer, context.get("bounds"))) for offer in offers],
        "chosen": chosen,
        "reading": reading,
        "is_trusted": is_trusted,
        "actions": probe.actions.filter(is_active=True),
    }
    context |= {"upload": upload if probe.type == "http" else None} | steps.frame("pick", probe)
    return admin.page(request, "connect_pick", probe, **context)


def _bounds_of(offer: Offer, bounds: TableBounds | None) -> tuple[str, list[str]]:
    return (
        (bounds.row_filters.get(offer.table, ""), bounds.writable.get(offer.table, []))
        if bounds
        else ("", [])
    )


def _follow_document(probe: Probe, kept: dict[str, Any], by: Actor) -> None:
    entries, routes = [one["entry"] for one in kept["offers"]], {*map(tuple, kept["routes"])}
    with changing(by) as changes:
        stored.take_changes(probe, entries, routes, changes)


def _look(probe: Probe, by: str) -> dict[str, Any]:
    checked = health.check_probe(probe, timeout=CHECK_SECONDS, actor=by)
    outcome = health.survey(probe, timeout=_SURVEY_SECONDS, actor=by) if checked.health.ok else None
    fault = for_people(
        outcome.error["message"] if outcome and outcome.error else "" if checked.passed else checked.detail
    )
    found = outcome.result if outcome else None
    needs_survey = probe.type in ("mcp", "database")
    return {
        "fault": fault,
        "answers": not fault,
        "files": found if probe.type == "filesystem" else None,
        "offers": []
        if probe.type == "custom" or (needs_survey and found is None)
        else offers_of(probe, found),
    }


def _add(
    probe: Probe, picked: list[Offer], as_offered: dict[str, Any], bounds: TableBounds | None, by: Actor
) -> str:
    """All or nothing. Returns what is wrong, if anything is."""
    if not (picked or probe.actions.filter(is_active=True).exists()):
        return _("Pick at least one action.")
    name = probe.slug
    try:
        with changing(by) as changes, transaction.atomic():
            probe.refresh_from_db()
            needs = _needs(probe, picked)
            if bounds:
                free = FreeReading.of(probe, picked, bounds.were_included)
                if fault := bounds.fault(probe, picked) or free.fault():
                    return fault
                needs |= bounds.keys
                needs |= {} if free.probe_list is None else {"allowed_tables": free.probe_list}
                free.update_existing(changes)
                picked = [
                    replace(one, entry=free.bounded(one.entry) | bounds.keys_of(one))
                    for one in picked
                    if one.is_action
                ]
            changes.watch(probe)
            widened = draft_probe(probe_entry(probe) | needs).state
            others = {key: value for key, value in state_of(probe).items() if not key.startswith(CONFIG)}
            save_state(
                probe, others | {key: value for key, value in widened.items() if key.startswith(CONFIG)}
            )
            for offer in picked:
                name = offer.entry["name"]
                draft = draft_action(offer.entry, probe)
                changes.watch(draft.row)
                save_state(draft.row, draft.state)
                stored.remember_import(draft.row, as_offered[name])
    except SchemaErrors as error:
        return f"{name}: {error.faults[0].message}"
    if probe.kind.pins_actions:
        tool_pins.compare(probe)
    return ""


def _needs(probe: Probe, picked: list[Offer]) -> dict[str, Any]:
    config, needs = probe.kind.config.model_dump(), dict[str, Any]()
    for key, value in (pair for offer in picked for pair in offer.needs.items()):
        needs[key] = (
            list(dict.fromkeys([*needs.get(key, config[key]), *value])) if isinstance(value, list) else value
        )
    return needs
