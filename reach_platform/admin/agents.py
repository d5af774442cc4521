"""Agents, their keys and their sessions."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from pydantic import BaseModel

from probes.shapes import ShapeError
from reach_platform.accounts import credentials
from reach_platform.accounts.client_setup import mcp_configurations
from reach_platform.accounts.models import Agent, Key, Session, User
from reach_platform.admin.entries import EntryAdmin
from reach_platform.admin.roles import ConfigAdmin, RecordAdmin, actor, person, require_admin
from reach_platform.admin.sites import site
from reach_platform.gateway.config_state import save_state
from reach_platform.gateway.configuration import revoke_key
from reach_platform.manifest.drafts import Draft, draft_agent
from reach_platform.manifest.exporting import agent_entry
from reach_platform.manifest.schema import AgentEntry


@admin.register(Agent, site=site)
class AgentAdmin(EntryAdmin):
    list_display = ["slug", "display_name", "session_ttl", "is_active"]
    search_fields = ["slug", "display_name"]
    row_fields = ["probes", "is_active"]
    autocomplete_fields = ["probes"]

    def shape(self, request: HttpRequest, row: Agent | None) -> type[BaseModel]:
        return AgentEntry

    def entry_of(self, row: Agent) -> dict[str, Any]:
        return agent_entry(row) | {"probes": [probe.slug for probe in row.probes.all()]}

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Agent]:
        draft = draft_agent(AgentEntry.model_validate(entry), [p.slug for p in form.cleaned_data["probes"]])
        if not form.instance.pk and Agent.objects.filter(slug=draft.row.slug).exists():
            raise ShapeError(_("Another agent has this id."), "id")
        return draft

    def save_model(self, request: HttpRequest, obj: Agent, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        save_state(obj, form.draft.state | {"is_active": obj.is_active})


@admin.register(Key, site=site)
class KeyAdmin(ConfigAdmin):
    open_to_everyone = True
    list_display = ["prefix", "agent", "user", "status", "created_at", "expires_at"]
    list_select_related = ["agent", "user"]
    search_fields = ["prefix", "agent__slug", "user__username"]
    add_fieldsets = [(None, {"fields": ["agent", "user", "pilot", "expires_at"]})]
    fields = ["prefix", "agent", "user", "pilot", "created_at", "expires_at", "revoked_at"]
    autocomplete_fields = ["user"]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Key]:
        return rows.filter(user=user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Key, form: Any, change: bool) -> None:
        request.token = credentials.mint(obj)  # type: ignore[attr-defined]
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Key, post_url_continue: Any = None) -> HttpResponse:
        # In this response only: a message would pass through the session or a cookie.
        token = request.token  # type: ignore[attr-defined]
        return self.page(request, "new_key", obj, token=token, mcp=obj.user and mcp_configurations(token))

    def buttons(self, request: HttpRequest, row: Key) -> dict[str, Any]:
        may = person(request).is_superuser or row.user == request.user
        return {"revoke": _("Revoke")} if may and not row.revoked_at else {}

    def do_revoke(self, request: HttpRequest, key: Key) -> None:
        if key.user != request.user:
            require_admin(request)
        revoke_key(key, actor=actor(request))
        messages.success(request, _("The key is revoked, and its sessions have ended."))


@admin.register(Session, site=site)
class SessionAdmin(RecordAdmin):
    list_display = fields = ["agent", "user", "key", "client_ip", "created_at", "expires_at"]
    list_select_related = ["agent", "user", "key"]
    search_fields = ["agent__slug", "user__username"]
