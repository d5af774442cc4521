"""Policies, suspensions and alerts."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel

from probes.schema import SchemaError
from reach_platform.admin.base.entry_admin import EntryAdmin
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.layout.sites import site
from reach_platform.gateway import notifications
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import Alert, Policy, Suspension
from reach_platform.gateway.policy.engine import entry_of
from reach_platform.gateway.policy.schema import PolicyEntry
from reach_platform.manifest.validation import advice
from reach_platform.manifest.validation.drafts import Draft
from reach_platform.manifest.validation.policies import draft_policy, validate_policy


@admin.register(Policy, site=site)
class PolicyAdmin(EntryAdmin):
    list_display = ["slug", "timezone", "is_active"]
    search_fields = ["slug"]
    row_fields = ["is_active"]

    def shape(self, request: HttpRequest, row: Policy | None) -> type[BaseModel]:
        return PolicyEntry

    def entry_of(self, row: Policy) -> dict[str, Any]:
        return entry_of(row)

    def stopped(self, row: Policy) -> str:
        return "" if row.is_active else _("This policy is switched off.")

    def warnings(self, row: Policy) -> list[str]:
        return list(advice.unguarded_rules(PolicyEntry.model_validate(entry_of(row))))

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Policy]:
        draft = draft_policy(entry)
        if not form.instance.pk and Policy.objects.filter(slug=draft.row.slug).exists():
            raise SchemaError(_("Another policy has this id."), "id")
        validate_policy(draft.row)
        return draft

    def save_model(self, request: HttpRequest, obj: Policy, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        save_state(obj, form.draft.state | {"is_active": obj.is_active})


@admin.register(Suspension, site=site)
class SuspensionAdmin(RecordAdmin):
    list_display = fields = ["agent", "user", "created_at", "until"]
    list_select_related = ["agent", "user"]

    def buttons(self, request: HttpRequest, row: Suspension) -> dict[str, Any]:
        return {"lift": _("Lift")} if person(request).is_superuser and row.until > timezone.now() else {}

    def do_lift(self, request: HttpRequest, row: Suspension) -> None:
        require_admin(request)
        suspension.lift(row, actor=actor(request))
        messages.success(request, _("The agent may act for this user again."))


@admin.register(Alert, site=site)
class AlertAdmin(RecordAdmin):
    list_display = ["message", "kind", "probe", "created_at", "is_open"]
    fields = ["message", "kind", "probe", "call", "created_at", "is_open"]
    list_filter = ["is_open", "kind"]
    list_select_related = ["probe"]

    def buttons(self, request: HttpRequest, row: Alert) -> dict[str, Any]:
        return {"dismiss": _("Dismiss")} if person(request).is_superuser and row.is_open else {}

    def do_dismiss(self, request: HttpRequest, row: Alert) -> None:
        require_admin(request)
        notifications.dismiss(row, actor=actor(request))
