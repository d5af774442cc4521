from functools import partial
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from pydantic import BaseModel

from probes.schema import SchemaError
from reach_platform.admin.base.entry_admin import EntryAdmin, Section
from reach_platform.admin.base.record_admin import person
from reach_platform.admin.layout.sites import site
from reach_platform.admin.rules import sentences
from reach_platform.admin.rules.editor import rule_view
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.engine import entry_of
from reach_platform.gateway.policy.schema import OwnedPolicyEntry, PolicyEntry
from reach_platform.manifest.export import policy_entry
from reach_platform.manifest.validation.drafts import Draft
from reach_platform.manifest.validation.policies import draft_policy, validate_policy
from reach_platform.manifest.validation.rule_advice import policy_warnings


@admin.register(Policy, site=site)
class PolicyAdmin(EntryAdmin):
    list_display = ["slug", "timezone", "is_active", "owner"]
    list_before_template = "admin/reach/toolbar.html"
    search_fields = ["slug"]
    row_fields = ["is_active"]

    def shape(self, request: HttpRequest, row: Policy | None) -> type[BaseModel]:
        return OwnedPolicyEntry

    def entry_of(self, row: Policy) -> dict[str, Any]:
        return policy_entry(row)

    def sections(self) -> list[Section]:
        return [
            Section(None, ("id", "is_active", "owners", "trusted_networks")),
            Section(_("Everything else"), (), folded=True),
        ]

    def more_context(self, row: Policy) -> dict[str, Any]:
        return {"rules": sentences.listed([row]), "policy": row}

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(
            request, {"rules": sentences.listed(list(self.get_queryset(request).filter(is_active=True)))}
        )

    def get_urls(self) -> list[Any]:
        return [self.route("rule/", partial(rule_view, self)), *super().get_urls()]

    def stopped(self, row: Policy) -> str:
        return "" if row.is_active else _("This policy is switched off.")

    def warnings(self, row: Policy) -> list[str]:
        return list(policy_warnings(PolicyEntry.model_validate(entry_of(row))))

    def draft(self, entry: dict[str, Any], form: Any) -> Draft[Policy]:
        own = [] if person(form.request).is_superuser else teams.teams_of(person(form.request))[:1]
        draft = draft_policy({"owners": own} | entry)
        if not form.instance.pk and Policy.objects.filter(slug=draft.row.slug).exists():
            raise SchemaError(_("Another policy has this id."), "id")
        validate_policy(draft.row)
        return draft

    def save_model(self, request: HttpRequest, obj: Policy, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        save_state(obj, form.draft.state | {"is_active": obj.is_active})
