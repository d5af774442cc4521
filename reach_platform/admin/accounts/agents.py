"""Agents and their sessions."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _
from pydantic import BaseModel
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminTextareaWidget

from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.accounts.models import Agent, Session, User
from reach_platform.admin.accounts.access import access_view
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.entry_admin import EntryAdmin
from reach_platform.admin.base.pickers import Lines
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_owner
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.policy import teams
from reach_platform.manifest.export import agent_entry, manifest_of
from reach_platform.manifest.validation.drafts import Draft, draft_agent
from reach_platform.manifest.validation.schema import AgentEntry


def _uses(form: Any, probes: list[str]) -> dict[str, list[str]]:
    """An empty list, which only a file can give, stays."""
    names, stored = form.cleaned_data.get("use") or [], form.instance.uses or {}
    uses: dict[str, list[str]] = {probe: [] for probe in probes if stored.get(probe) == []}
    known = dict(
        Action.objects.filter(name__in=names, probe__slug__in=probes).values_list("name", "probe__slug")
    )
    dropped = [name for probe in stored.keys() - set(probes) for name in stored[probe]]
    for name in names:
        if name in known:
            uses.setdefault(known[name], []).append(name)
        elif name not in dropped:
            raise SchemaError(_("None of this agent's probes has the action %s.") % name, "use")
    return uses


@admin.register(Agent, site=site)
class AgentAdmin(EntryAdmin):
    list_display = ["slug", "display_name", "session_ttl", "is_active", "owner"]
    search_fields = ["slug", "display_name"]
    row_fields = ["probes", "is_active"]
    autocomplete_fields = ["probes"]

    def shape(self, request: HttpRequest, row: Agent | None) -> type[BaseModel]:
        return AgentEntry

    def entry_of(self, row: Agent) -> dict[str, Any]:
        return agent_entry(row) | {"probes": [probe.slug for probe in row.probes.all()]}

    def extra_fields(self, request: HttpRequest, row: Agent | None) -> dict[str, forms.Field]:
        names = [name for names in ((row and row.uses) or {}).values() for name in names]
        field = Lines(
            label=_("Only these actions"),
            help_text=_("One a line. A probe with none of its actions here gives all of them."),
            required=False,
            initial=names or None,
            widget=UnfoldAdminTextareaWidget({"rows": 2}),
        )
        return {"use": field}

    def get_autocomplete_fields(self, request: HttpRequest) -> Any:
        return self.autocomplete_fields if person(request).is_superuser else []

    def get_form(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, **kwargs)
        if not person(request).is_superuser:
            others = Probe.objects.values_list("pk", "shared_with") if obj else []
            shared = [pk for pk, agents in others if obj.slug in agents]
            listed = list(obj.probes.values_list("pk", flat=True)) if obj else []
            offered = Probe.objects.filter(pk__in=[*teams.owned_by(person(request), Probe), *shared, *listed])
            form.base_fields["probes"] = forms.ModelMultipleChoiceField(
                offered, label=_("Probes"), required=False, widget=UnfoldAdminCheckboxSelectMultipleWidget
            )
        return form

    def as_file(self, row: Agent) -> dict[str, Any]:
        return manifest_of(row)

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Agent]:
        probes = [probe.slug for probe in form.cleaned_data["probes"]]
        draft = draft_agent(AgentEntry.model_validate(entry), probes, _uses(form, probes))
        if not form.instance.pk and Agent.objects.filter(slug=draft.row.slug).exists():
            raise SchemaError(_("Another agent has this id."), "id")
        if draft.row.events and not (draft.row.secrets or form.instance.secrets):
            raise SchemaError(_("Events need a secret to be signed with."), "events", "secret")
        return draft

    def save_model(self, request: HttpRequest, obj: Agent, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        obj.secrets |= form.draft.row.secrets
        save_state(obj, form.draft.state | {"is_active": obj.is_active})

    def get_urls(self) -> list[Any]:
        return [self.route("access/", partial(access_view, self)), *super().get_urls()]

    def links(self, request: HttpRequest, row: Agent) -> dict[str, Any]:
        return (
            {f"../../access/?agent={row.slug}": _("Who can do what")}
            | super().links(request, row)
            | _undo_link(request, f"agent={row.slug}")
        )

    def stopped(self, row: Agent) -> str:
        return "" if row.is_active else _("The agent is stopped.")

    def more_context(self, row: Agent) -> dict[str, Any]:
        return {"deliveries": row.deliveries.select_related("call")[:10]}

    def buttons(self, request: HttpRequest, row: Agent) -> dict[str, Any]:
        return {"stop": _("Stop now")} if row.is_active else {"start": _("Start again")}

    def do_stop(self, request: HttpRequest, agent: Agent) -> None:
        _switch(request, agent, on=False)
        messages.success(
            request, _("The agent is stopped. Nothing that it asked for will start, even if approved.")
        )

    def do_start(self, request: HttpRequest, agent: Agent) -> None:
        _switch(request, agent, on=True)
        messages.success(request, _("The agent is running again."))


def _undo_link(request: HttpRequest, query: str) -> dict[str, Any]:
    address = f"{reverse('admin:gateway_plan_undo')}?{query}"
    return {address: _("Undo its writes")} if person(request).is_superuser else {}


def _switch(request: HttpRequest, agent: Agent, *, on: bool) -> None:
    require_owner(request, agent)
    with changing(actor(request)) as changes:
        agent.refresh_from_db()
        changes.watch(agent)
        agent.is_active = on
        agent.save()
    report_ended_calls(request, changes.ended_calls)


@admin.register(Session, site=site)
class SessionAdmin(RecordAdmin):
    list_display = fields = ["agent", "user", "key", "client_ip", "created_at", "expires_at"]
    list_select_related = ["agent", "user", "key"]
    search_fields = ["agent__slug", "user__username"]
    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Session]:
        return rows.filter(agent__in=teams.owned_by(user, Agent))

    def links(self, request: HttpRequest, row: Session) -> dict[str, Any]:
        return _undo_link(request, f"session={row.pk}")
