from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST
from pydantic import BaseModel
from unfold.widgets import UnfoldBooleanWidget

from probes import secret_checks
from probes.kinds import KINDS, kind_named
from probes.models import Action, Probe
from probes.schema import SchemaError
from probes.secret_files import references
from reach_platform.admin import connect
from reach_platform.admin.base.entry_admin import EntryAdmin, Section
from reach_platform.admin.base.record_admin import actor, person, require_owner, url_of
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.config import openapi, sections
from reach_platform.admin.connect import steps
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config import owner_limits
from reach_platform.gateway.config.change import Change, ChangeRefused
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.config.diff import columns_of, save_state
from reach_platform.gateway.config.probes import restore_probe, revoke_probe
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Alert
from reach_platform.gateway.monitoring.health import check_unsaved
from reach_platform.gateway.monitoring.scores import CHECK_SECONDS, score_probe
from reach_platform.manifest.export import exported_probe, probe_entry
from reach_platform.manifest.validation import advice, dependencies
from reach_platform.manifest.validation.drafts import (
    Draft,
    SchemaErrors,
    draft_action,
    draft_probe,
    validate_notifier,
)
from reach_platform.manifest.validation.schema import probe_schema


def _type_of(request: HttpRequest, probe: Probe | None) -> str:
    kind = probe.type if probe and probe.pk else request.GET.get("type", "")
    if kind not in KINDS:
        raise Http404
    return kind


def _missing_default_actions(probe: Probe, *, only_implied: bool = False) -> list[Draft[Action]]:
    present = {action.definition.get("operation") for action in probe.actions.only("definition")} - {None}
    try:
        offered = probe.kind.implied_actions() if only_implied else probe.kind.default_actions()
        entries = [entry for entry in offered if entry.get("operation") not in present]
        drafts = [draft_action(entry, probe) for entry in entries]
    except (SchemaError, SchemaErrors):
        return []
    return [draft for draft in drafts if not Action.objects.filter(name=draft.row.name).exists()]


def _add_default_actions(probe: Probe, changes: Changes, *, only_implied: bool = False) -> None:
    for draft in _missing_default_actions(probe, only_implied=only_implied):
        changes.watch(draft.row)
        save_state(draft.row, draft.state)


def _secrets_after(stored: Probe, wanted: Probe) -> dict[str, str]:
    """The stored ones go when the target changes, or editing a probe would be a way to send them elsewhere."""
    moved = any(stored.config.get(key) != wanted.config.get(key) for key in wanted.kind.config.target_keys)
    return ({} if moved else stored.secrets) | wanted.secrets


def _test_stored(probe: Probe, by: str) -> dict[str, Any]:
    check = score_probe(probe, actor=by)
    passed = check.ok and not probe.alerts.filter(kind=Alert.Kind.GUARD, is_open=True).exists()
    return {"ok": passed, "message": _("The target answers.") if passed else for_people(check.detail)}


@admin.register(Probe, site=site)
class ProbeAdmin(EntryAdmin):
    list_display = ["slug", "type", "state", "score", "effective_exposure", "circuit", "credential", "owner"]
    list_select_related = ["health"]
    change_form_outer_before_template = "admin/reach/probe_health.html"
    list_filter = ["type", "state"]
    search_fields = ["slug", "description"]

    @admin.display(description=gettext_lazy("credential"))
    def credential(self, probe: Probe) -> str:
        if probe.missing_secrets():
            return _("missing")
        return _("from a file") if references(probe.secrets) else _("stored") if probe.sealed_secrets else "—"

    @admin.display(description=gettext_lazy("score"), ordering="health__score")
    def score(self, probe: Probe) -> float | None:
        return probe.health.score

    @admin.display(description=gettext_lazy("exposure"))
    def effective_exposure(self, probe: Probe) -> str:
        return "—" if self.stopped(probe) else str(Probe.Exposure(probe.health.exposure).label)

    def stopped(self, row: Probe) -> str:
        if row.state != Probe.State.ACTIVE:
            return _("%s. Nothing is sent to this probe, or served from it.") % row.get_state_display()
        if row.health.tripped_by_hand:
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
        if not row.agents.exists():
            empty.append(_("No agent lists this probe, so nothing can call it. Add it on an agent's page."))
        if any(draft.row.is_write for draft in _missing_default_actions(row)) and row.type == "filesystem":
            empty.append(_("This folder is writable, but has no action that writes. A button below adds it."))
        return [*guards, *empty, *secret_checks.warnings(row), *broken, *advice.pointless_grants(row)][:20]

    def extra_fields(self, request: HttpRequest, row: Probe | None) -> dict[str, forms.Field]:
        kind = kind_named(_type_of(request, row))
        if row or kind.pins_actions or steps.is_connecting(request):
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
        later = steps.SET_LATER if steps.is_connecting(request) and not row else ()
        return "type", "actions", *later, *kind_named(_type_of(request, row)).Config.manifest_only

    def entry_of(self, row: Probe) -> dict[str, Any]:
        return probe_entry(row)

    def sections(self) -> list[Section]:
        return sections.PROBE

    def conditions(self, request: HttpRequest, row: Probe) -> dict[str, tuple[str, list[str]]]:
        return kind_named(_type_of(request, row)).Config.conditions()

    def as_file(self, row: Probe) -> dict[str, Any]:
        return {"probes": [exported_probe(row)]}

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Probe]:
        kind = _type_of(form.request, form.instance)
        kept = {k: v for k, v in form.instance.config.items() if k in kind_named(kind).Config.manifest_only}
        none_yet: dict[str, Any] = {"allowed_tools": []} if kind_named(kind).pins_actions else {}
        draft = draft_probe(none_yet | entry | kept | {"type": kind})
        if not form.instance.pk and Probe.objects.filter(slug=draft.row.slug).exists():
            raise SchemaError(_("Another probe has this id."), "id")
        if faults := secret_checks.unsendable(draft.row.kind.config, draft.row.secrets):
            raise SchemaErrors([SchemaError(reason, *name.split(".")) for name, reason in faults.items()])
        validate_notifier(draft.row, {})
        return draft

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        require_owner(request)
        if request.GET.get("type", "custom") == "custom":  # code is declared in the project folder
            return redirect("admin:probes_probe_connect")
        return super().add_view(request, *args, **kwargs)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if steps.is_connecting(request):
            context |= steps.frame("connection", context.get("original"))
            context |= {"show_save_and_continue": False, "show_save_and_add_another": False}
        return super().render_change_form(request, context, *args, **kwargs)

    def response_add(self, request: HttpRequest, obj: Probe, *args: Any, **kwargs: Any) -> HttpResponse:
        connecting = steps.is_connecting(request)
        return (
            redirect(steps.address("pick", obj))
            if connecting
            else super().response_add(request, obj, *args, **kwargs)
        )

    def response_change(self, request: HttpRequest, obj: Probe) -> HttpResponse:
        connecting = steps.is_connecting(request)
        return redirect(steps.address("pick", obj)) if connecting else super().response_change(request, obj)

    def get_urls(self) -> list[Any]:
        views = {"import/": openapi.import_view, **connect.VIEWS}
        own = [self.route(address, partial(view, self)) for address, view in views.items()]
        return [*own, self.route("test/", require_POST(self._test_form)), *super().get_urls()]

    def _test_form(self, request: HttpRequest) -> HttpResponse:
        """Tests what is typed in the form, without saving it."""
        require_owner(request)
        stored = self.row_or_404(request, request.GET["id"]) if "id" in request.GET else None
        before = columns_of(stored) if stored else {}
        form = self.get_form(request, stored)(request.POST, instance=stored)
        if not form.is_valid():
            faults = [
                f"{form[name].label}: {said[0]}" if name in form.fields else said[0]
                for name, said in form.errors.items()
            ]
            return JsonResponse({"ok": False, "message": " ".join(faults)})
        wanted, label = form.draft.row, actor(request).label
        wanted.secrets = _secrets_after(stored or Probe(), wanted)
        require_owner(request, *filter(None, [stored]))
        try:
            tried = Change(wanted, before, columns_of(wanted))
            owner_limits.check_unsaved(tried, person(request))
        except ChangeRefused as refusal:
            return JsonResponse({"ok": False, "message": str(refusal)})
        if stored and (stored.config, stored.secrets) == (wanted.config, wanted.secrets):
            return JsonResponse(_test_stored(stored, label))
        if "auth.refresh_token" in wanted.secrets:
            return JsonResponse(
                {"ok": False, "message": _("Save first: a test could use the refresh token up.")}
            )
        checked = check_unsaved(wanted, timeout=CHECK_SECONDS, actor=label)
        return JsonResponse(
            {
                "ok": checked.passed,
                "message": _("The target answers.") if checked.passed else for_people(checked.detail),
            }
        )

    def save_model(self, request: HttpRequest, obj: Probe, form: Any, change: bool) -> None:
        wanted: Probe = form.draft.row
        self.changes(request).watch(obj)
        obj.secrets = _secrets_after(obj, wanted)
        save_state(obj, form.draft.state | {"state": obj.state})
        if obj.kind.pins_actions:
            self._follow_allowed_tools(request, obj)
        elif form.cleaned_data.get("default_actions"):
            _add_default_actions(obj, self.changes(request))
        else:
            _add_default_actions(obj, self.changes(request), only_implied=True)

    def _follow_allowed_tools(self, request: HttpRequest, probe: Probe) -> None:
        allowed = [entry["operation"] for entry in probe.kind.describe()]
        for action in probe.actions.filter(is_active=True):
            if action.definition["operation"] not in allowed:
                self.changes(request).watch(action)
                action.is_active = False
                action.save()
        _add_default_actions(probe, self.changes(request))

    def links(self, request: HttpRequest, row: Probe) -> dict[str, Any]:
        actions = reverse("admin:probes_action_changelist")
        importing = f"{reverse('admin:probes_probe_changelist')}import/?probe={row}"
        return {
            f"{actions}?probe__id__exact={row.pk}": _("Actions"),
            f"{actions}add/?on={row}": _("Add an action"),
            steps.address("pick", row): _("Pick from what it offers"),
            **({importing: _("Import an OpenAPI document")} if row.type == "http" else {}),
        } | super().links(request, row)

    def buttons(self, request: HttpRequest, row: Probe) -> dict[str, Any]:
        if row.state == Probe.State.ACTIVE:
            switch = {"reset": _("Reset the breaker")} if breaker.is_open(row) else {"trip": _("Stop now")}
            missing = ", ".join(draft.row.name for draft in _missing_default_actions(row))
            adding = {"add_defaults": _("Add %s") % missing} if missing else {}
            return {**adding, **switch, "revoke": _("Revoke")}
        return {"restore": _("Restore")}

    def do_add_defaults(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        with changing(actor(request)) as changes:
            _add_default_actions(probe, changes)
        messages.success(request, _("Added: %s.") % ", ".join(str(change.row) for change in changes.made))

    def do_adopt(self, request: HttpRequest, probe: Probe) -> HttpResponse | None:
        require_owner(request, probe)
        chosen = request.POST.get("request", "")
        unmatched = get_object_or_404(probe.unmatched, pk=int(chosen) if chosen.isdecimal() else 0)
        name = unmatched.entry["name"]
        name = f"{name[:50]}_{unmatched.pk}" if Action.objects.filter(name=name).exists() else name
        try:
            draft = draft_action(unmatched.entry | {"name": name}, probe)
        except SchemaErrors as error:
            messages.error(request, _("No action can be made of it: %s") % error.faults[0].message)
            return None
        with changing(actor(request)) as changes:
            changes.watch(draft.row)
            save_state(draft.row, draft.state)
            unmatched.delete()
        messages.success(request, _("Added: %s.") % draft.row.name)
        return redirect(url_of(draft.row))

    def do_revoke(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        cancelled = revoke_probe(probe, actor=actor(request))
        messages.success(request, _("The probe is revoked. Waiting calls cancelled: %d.") % cancelled)

    def do_trip(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        breaker.trip(probe, actor=actor(request))
        messages.success(request, _("Nothing is sent to this probe until the breaker is reset."))

    def do_reset(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        breaker.reset(probe, actor=actor(request))
        messages.success(request, _("Calls go through again."))

    def do_restore(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        restore_probe(probe, actor=actor(request))
        messages.success(request, _("The probe is active again."))

    def do_test(self, request: HttpRequest, probe: Probe) -> None:
        require_owner(request, probe)
        tested = _test_stored(probe, actor(request).label)
        (messages.success if tested["ok"] else messages.error)(request, tested["message"])
