from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_platform.admin.base.record_admin import person
from reach_platform.admin.layout.sites import site

_SECTIONS = {
    _("Work"): [
        ("approvals_approval_inbox", _("Inbox"), "inbox"),
        ("approvals_approval_changelist", _("Approvals"), "approval"),
        ("gateway_standingapproval_changelist", _("Standing approvals"), "fact_check"),
        ("approvals_absence_changelist", _("Stand-ins"), "luggage"),
        ("gateway_call_changelist", _("Calls"), "swap_horiz"),
        ("gateway_plan_changelist", _("Plans"), "checklist"),
        ("approvals_approval_report", _("Review report"), "monitoring"),
        ("gateway_alert_changelist", _("Alerts"), "notifications"),
        ("audit_event_changelist", _("Audit log"), "receipt_long"),
    ],
    _("Systems"): [
        ("probes_probe_connect", _("Connect a system"), "add_circle"),
        ("probes_probe_changelist", _("Probes"), "cable"),
        ("probes_action_changelist", _("Actions"), "bolt"),
        ("gateway_policy_changelist", _("Policies"), "policy"),
    ],
    _("Access"): [
        ("accounts_agent_changelist", _("Agents"), "smart_toy"),
        ("accounts_agent_access", _("Who can do what"), "rule"),
        ("accounts_key_changelist", _("Keys and connections"), "key"),
        ("accounts_oauthclient_changelist", _("MCP clients"), "devices"),
        ("probes_credential_changelist", _("Credentials"), "password"),
        ("own_mfa", _("Second factor"), "phonelink_lock"),
        ("gateway_memory_changelist", _("Memory"), "psychology"),
        ("accounts_session_changelist", _("Sessions"), "schedule"),
        ("gateway_suspension_changelist", _("Suspensions"), "pause_circle"),
        ("accounts_user_changelist", _("Users"), "person"),
        ("auth_group_changelist", _("Groups"), "group"),
        ("accounts_department_changelist", _("Departments"), "apartment"),
    ],
}
_FOR_ADMINS = ("approvals_approval_report",)


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    visible = {
        f"{model._meta.app_label}_{model._meta.model_name}"
        for model, admin in site._registry.items()
        if admin.has_view_permission(request)
    }
    hidden = [] if visible and person(request).sees_everything else [*_FOR_ADMINS]
    hidden += [] if request.user.is_superuser else ["probes_probe_connect"]
    home = {"title": _("Home"), "icon": "home", "link": reverse("admin:index")}
    sections: list[dict[str, Any]] = [{"items": [home]}]
    for heading, entries in _SECTIONS.items():
        items = [
            {"title": title, "icon": icon, "link": reverse(f"admin:{page}")}
            for page, title, icon in entries
            if page.rpartition("_")[0] in {*visible, "own"} and page not in hidden
        ]
        sections += [{"title": heading, "items": items}] if items else []
    every = [item for section in sections for item in section["items"]]
    here = max((item["link"] for item in every if request.path.startswith(item["link"])), key=len, default="")
    for item in every:  # one address can begin with another's
        item["active"] = item["link"] == here
    return sections
