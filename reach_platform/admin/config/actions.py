from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic import BaseModel

from audit.snapshots import differences
from audit.timeline import shown
from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.admin.base.entry_admin import EntryAdmin, Section
from reach_platform.admin.base.lists import InViewFilter
from reach_platform.admin.base.record_admin import actor, require_owner
from reach_platform.admin.base.schema_fields import NESTING
from reach_platform.admin.config import bulk_edit, sections, source_advice
from reach_platform.admin.config.try_action import try_view
from reach_platform.admin.connect import steps
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import teams
from reach_platform.gateway.shaping.advice import unmatched_masks
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.manifest.export import action_entry, action_file, probe_entry
from reach_platform.manifest.validation import advice, dependencies
from reach_platform.manifest.validation.drafts import (
    Draft,
    draft_action,
    validate_notifier,
)
from reach_platform.manifest.validation.references import validate_references
from reach_platform.manifest.validation.schema import SettingsEntry, action_schema


def _probe_of(request: HttpRequest, action: Action | None) -> Probe:
    return (
        action.probe
        if action and action.pk
        else get_object_or_404(teams.in_view(Probe.objects.all()), slug=request.GET.get("on"))
    )


@admin.register(Action, site=site)
class ActionAdmin(EntryAdmin):
    list_display = [
        "name",
        "probe",
        "effect",
        "effective_level",
        "measured_cost",
        "withheld",
        "is_active",
        "owner",
    ]
    actions = [bulk_edit.change_access]
    list_filter = [("probe", InViewFilter), "effect", "withheld", "is_active"]
    change_form_outer_before_template = "admin/reach/action_pin.html"
    list_select_related = ["probe"]
    list_filter_submit = True
    search_fields = ["name", "title", "description"]
    identifier = "name"
    row_fields = ["is_active"]
    new_entry = {"min_rows": 1}

    @admin.display(description=gettext_lazy("auth level"))
    def effective_level(self, action: Action) -> int:
        return action.level

    @admin.display(description=gettext_lazy("cost: declared; measured"))
    def measured_cost(self, action: Action) -> str:
        declared = ", ".join(f"{name} {value}" for name, value in (action.cost or {}).items())
        measured = action.measured and "tokens {tokens}, latency {latency_ms}ms".format(**action.measured)
        return f"{declared or '—'}; {measured or '—'}" if declared or measured else "—"

    def shape(self, request: HttpRequest, row: Action | None) -> type[BaseModel]:
        return action_schema(_probe_of(request, row).type)

    def without(self, request: HttpRequest, row: Action | None) -> tuple[str, ...]:
        return ("imported",)

    def as_file(self, row: Action) -> dict[str, Any]:
        return action_file(row)

    def stopped(self, row: Action) -> str:
        return "" if row.is_active else _("This action is switched off.")

    def faults(self, row: Action) -> list[str]:
        return dependencies.faults([])

    def warnings(self, row: Action) -> list[str]:
        overlaps = [warning for warning in advice.pointless_grants(row.probe) if row.name in warning]
        return dependencies.action_faults(row) + overlaps + unmatched_masks(row) if row.is_active else []

    def entry_of(self, row: Action) -> dict[str, Any]:
        return action_entry(row)

    def more_context(self, row: Action) -> dict[str, Any]:
        latest = Call.objects.filter(action=row, status=Status.SUCCEEDED, pruned=False).first()
        if latest is None:
            return {}
        shaping = shaping_for(row, None)
        result = shaping.result(latest.result) if shaping else latest.result
        return {"model_view": shown(latest.redactor(result), indent=2)}

    def sections(self) -> list[Section]:
        return sections.ACTION

    def inherited(self, request: HttpRequest, row: Action) -> dict[str, Any]:
        entry = probe_entry(_probe_of(request, row))
        nested = {f"escalate{NESTING}{key}": value for key, value in entry.get("escalate", {}).items()}
        return nested | {key: value for key, value in entry.items() if key in SettingsEntry.model_fields}

    def response_add(self, request: HttpRequest, obj: Action, *args: Any, **kwargs: Any) -> HttpResponse:
        if steps.is_connecting(request):
            return redirect(steps.address("pick", obj.probe))
        return super().response_add(request, obj, *args, **kwargs)

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Action]:
        draft = draft_action(entry, _probe_of(form.request, form.instance))
        if not form.instance.pk and Action.objects.filter(name=draft.row.name).exists():
            raise SchemaError(_("Another action has this name."), "name")
        validate_references(draft.row, {draft.row.name: draft.row})
        validate_notifier(draft.row, {})
        return draft

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        require_owner(request)
        if "on" in request.GET:
            return super().add_view(request, *args, **kwargs)
        choices = [
            (f"?on={probe}", probe) for probe in teams.in_view(Probe.objects.filter(state=Probe.State.ACTIVE))
        ]
        return self.page(request, "choose", None, question=_("Which probe is it for?"), choices=choices)

    def save_model(self, request: HttpRequest, obj: Action, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        obj.probe = form.draft.row.probe
        save_state(obj, form.draft.state | {"is_active": obj.is_active})

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if steps.is_connecting(request):
            context |= steps.frame("pick", _probe_of(request, context.get("original")))
            context |= {"show_save_and_continue": False, "show_save_and_add_another": False}
        action, context["drift"] = context.get("original"), None
        context["suggested_fields"] = source_advice.suggested_fields(action) if action else []
        if action and action.withheld == Action.Withheld.CHANGED:
            found = (
                change for change in differences(action.pinned, action.offered) if change.path != "digest"
            )
            context["drift"] = [(shown(c.path), c.text_of(c.before), c.text_of(c.after)) for c in found]
        return super().render_change_form(request, context, *args, **kwargs)

    def get_urls(self) -> list[Any]:
        return [self.route("<object_id>/try/", partial(try_view, self)), *super().get_urls()]

    def links(self, request: HttpRequest, row: Action) -> dict[str, Any]:
        return {"../try/": _("Try it")} | super().links(request, row)

    def do_trust(self, request: HttpRequest, action: Action) -> HttpResponse | None:
        source_advice.take_fields(request, action)
        return redirect(steps.address("key", action.probe)) if steps.is_connecting(request) else None

    def do_accept(self, request: HttpRequest, action: Action) -> None:
        require_owner(request, action)
        if tool_pins.accept(action, digest=request.POST.get("digest", ""), actor=actor(request)):
            messages.success(request, _("The new definition is accepted."))
        else:
            messages.error(request, _("The definition has changed again. Read it once more."))
