from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic import BaseModel
from unfold.widgets import UnfoldBooleanWidget

from probes.kinds import KINDS, kind_named
from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.admin.base.entry_admin import EntryAdmin
from reach_platform.admin.base.record_admin import actor, require_admin
from reach_platform.admin.config import openapi
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.config.probes import restore_probe, revoke_probe
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Alert
from reach_platform.gateway.monitoring.scores import score_probe
from reach_platform.manifest.export import probe_entry
from reach_platform.manifest.validation import advice, dependencies
from reach_platform.manifest.validation.drafts import (
    Draft,
    SchemaErrors,
    draft_action,
    draft_probe,
    validate_notifier,
)
from reach_platform.manifest.validation.schema import ProbeEntry, SettingsEntry, probe_schema

_ACCESS = ("allow", "approvers", "auth_level", "quorum", "approval_ttl", "permission_mode", "override_reason")


def settings_sections(paths: list[str]) -> dict[Any, list[str]]:
    return {
        _("Who may call and approve"): [path for path in paths if path in _ACCESS],
        _("Limits"): [path for path in paths if path in SettingsEntry.model_fields and path not in _ACCESS],
    }


def _type_of(request: HttpRequest, probe: Probe | None) -> str:
    kind = probe.type if probe and probe.pk else request.GET.get("type", "")
    if kind not in KINDS:
        raise Http404
    return kind


def _missing_default_actions(probe: Probe) -> list[Draft[Action]]:
    present = {action.definition.get("operation") for action in probe.actions.only("definition")} - {None}
    try:
        entries = [entry for entry in probe.kind.default_actions() if entry.get("operation") not in present]
        drafts = [draft_action(entry, probe) for entry in entries]
    except (SchemaError, SchemaErrors):
        return []
    return [draft for draft in drafts if not Action.objects.filter(name=draft.row.name).exists()]


def _add_default_actions(probe: Probe, changes: Changes) -> None:
    for draft in _missing_default_actions(probe):
        changes.watch(draft.row)
        save_state(draft.row, draft.state)


@admin.register(Probe, site=site)
class ProbeAdmin(EntryAdmin):
    list_display = ["slug", "type", "state", "score", "effective_exposure", "circuit", "credential"]
    list_select_related = ["standing"]
    change_form_outer_before_template = "admin/reach/probe_standing.html"
    list_filter = ["type", "state"]
    search_fields = ["slug", "description"]

    @admin.display(description=gettext_lazy("credential"))
    def credential(self, probe: Probe) -> str:
        return _("missing") if probe.missing_secrets() else _("stored") if probe.sealed_secrets else "—"

    @admin.display(description=gettext_lazy("score"), ordering="standing__score")
    def score(self, probe: Probe) -> float | None:
        return probe.standing.score

    @admin.display(description=gettext_lazy("exposure"))
    def effective_exposure(self, probe: Probe) -> str:
        return "—" if self.stopped(probe) else str(Probe.Exposure(probe.standing.exposure).label)

    def stopped(self, row: Probe) -> str:
        if row.state != Probe.State.ACTIVE:
            return _("%s. Nothing is sent to this probe, or served from it.") % row.get_state_display()
        if row.standing.tripped_by_hand:
            return _("Stopped by an administrator. Nothing is sent to this probe, or served from it.")
        return _("The breaker is open, because the target has been failing.") if breaker.is_open(row) else ""

    def faults(self, row: Probe) -> list[str]:
        return dependencies.faults([row.pk])

    def warnings(self, row: Probe) -> list[str]:
        actions = list(row.actions.filter(is_active=True))
        broken = [fault for action in actions for fault in dependencies.action_faults(action)]
        guards = row.alerts.filter(kind=Alert.Kind.GUARD, is_open=True).values_list("message", flat=True)
        empty = [] if actions else [_("This probe has no actions yet.")]
        empty += [_("This probe lacks a credential. Enter it before use.")] if row.missing_secrets() else []
        return [*guards, *empty, *broken, *advice.pointless_grants(row)][:20]

    def extra_fields(self, request: HttpRequest, row: Probe | None) -> dict[str, forms.Field]:
        kind = kind_named(_type_of(request, row))
        if row or kind.pins_actions:
            return {}
        field = forms.BooleanField(
            label=_("Add the ready-made actions"),
            help_text=_(
                "Everyone in allow may call them. For HTTP it is one action that reads every allowed path."
            ),
            required=False,
            initial=not kind.has_catch_all,
            widget=UnfoldBooleanWidget,
        )
        return {"default_actions": field}

    @admin.display(description=gettext_lazy("breaker"))
    def circuit(self, probe: Probe) -> str:
        return _("tripped") if breaker.is_open(probe) else "—"

    def shape(self, request: HttpRequest, row: Probe | None) -> type[BaseModel]:
        return probe_schema(_type_of(request, row))

    def without(self, request: HttpRequest, row: Probe | None) -> tuple[str, ...]:
        return "type", "actions", *kind_named(_type_of(request, row)).Config.manifest_only

    def entry_of(self, row: Probe) -> dict[str, Any]:
        return probe_entry(row)

    def sections(self, paths: list[str]) -> dict[Any, list[str]]:
        return {
            None: [p for p in paths if p in ProbeEntry.model_fields and p not in SettingsEntry.model_fields],
            _("Target"): [path for path in paths if path not in ProbeEntry.model_fields],
        } | settings_sections(paths)

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Probe]:
        kind = _type_of(form.request, form.instance)
        kept = {k: v for k, v in form.instance.config.items() if k in kind_named(kind).Config.manifest_only}
        draft = draft_probe(entry | kept | {"type": kind})
        if not form.instance.pk and Probe.objects.filter(slug=draft.row.slug).exists():
            raise SchemaError(_("Another probe has this id."), "id")
        validate_notifier(draft.row, {})
        return draft

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        require_admin(request)
        if request.GET.get("type", "custom") != "custom":  # code is declared in the project folder
            return super().add_view(request, *args, **kwargs)
        choices = [(f"?type={kind}", kind) for kind in KINDS if kind != "custom"]
        choices.append(("../import/", _("http, from an OpenAPI document")))
        return self.page(request, "choose", None, question=_("What kind of system is it?"), choices=choices)

    def get_urls(self) -> list[Any]:
        return [self.route("import/", partial(openapi.import_view, self)), *super().get_urls()]

    def save_model(self, request: HttpRequest, obj: Probe, form: Any, change: bool) -> None:
        wanted: Probe = form.draft.row
        self.changes(request).watch(obj)
        # Otherwise editing a probe would be a way to send its secrets elsewhere.
        moved = any(obj.config.get(key) != wanted.config.get(key) for key in wanted.kind.config.target_keys)
        obj.secrets = ({} if moved else obj.secrets) | wanted.secrets
        save_state(obj, form.draft.state | {"state": obj.state})
        if obj.kind.pins_actions:
            self._follow_allowed_tools(request, obj)
        elif form.cleaned_data.get("default_actions"):
            _add_default_actions(obj, self.changes(request))

    def _follow_allowed_tools(self, request: HttpRequest, probe: Probe) -> None:
        for action in probe.actions.filter(is_active=True):
            if action.definition["operation"] not in probe.config["allowed_tools"]:
                self.changes(request).watch(action)
                action.is_active = False
                action.save()
        _add_default_actions(probe, self.changes(request))

    def links(self, request: HttpRequest, row: Probe) -> dict[str, Any]:
        actions = reverse("admin:probes_action_changelist")
        return {
            f"{actions}?probe__id__exact={row.pk}": _("Actions"),
            f"{actions}add/?on={row}": _("Add an action"),
        }

    def buttons(self, request: HttpRequest, row: Probe) -> dict[str, Any]:
        if row.state == Probe.State.ACTIVE:
            switch = {"reset": _("Reset the breaker")} if breaker.is_open(row) else {"trip": _("Stop now")}
            missing = ", ".join(draft.row.name for draft in _missing_default_actions(row))
            adding = {"add_defaults": _("Add %s") % missing} if missing else {}
            return {**adding, "test": _("Test"), **switch, "revoke": _("Revoke")}
        return {"restore": _("Restore")}

    def do_add_defaults(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        with changing(actor(request)) as changes:
            _add_default_actions(probe, changes)
        messages.success(request, _("Added: %s.") % ", ".join(str(change.row) for change in changes.made))

    def do_revoke(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        cancelled = revoke_probe(probe, actor=actor(request))
        messages.success(request, _("The probe is revoked. Waiting calls cancelled: %d.") % cancelled)

    def do_trip(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        breaker.trip(probe, actor=actor(request))
        messages.success(request, _("Nothing is sent to this probe until the breaker is reset."))

    def do_reset(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        breaker.reset(probe, actor=actor(request))
        messages.success(request, _("Calls go through again."))

    def do_restore(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        restore_probe(probe, actor=actor(request))
        messages.success(request, _("The probe is active again."))

    def do_test(self, request: HttpRequest, probe: Probe) -> None:
        require_admin(request)
        check = score_probe(probe, actor=actor(request).label)
        if check.ok and not probe.alerts.filter(kind=Alert.Kind.GUARD, is_open=True).exists():
            messages.success(request, _("The target answers."))
        else:
            messages.error(request, check.detail)
