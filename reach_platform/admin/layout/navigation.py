from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_platform.admin.base.record_admin import configures, is_owner, person
from reach_platform.admin.layout.sites import site

_SECTIONS = {
    _("Decide"): [
        ("approvals_approval_inbox", _("Inbox"), "inbox"),
        ("gateway_alert_changelist", _("Alerts"), "notifications"),
        ("gateway_standingapproval_changelist", _("Standing approvals"), "fact_check"),
        ("approvals_absence_changelist", _("Stand-ins"), "luggage"),
    ],
    _("Look back"): [
        ("gateway_call_changelist", _("Calls"), "swap_horiz"),
        ("gateway_plan_changelist", _("Plans"), "checklist"),
        ("approvals_approval_changelist", _("Approvals"), "approval"),
        ("gateway_call_usage", _("Usage"), "bar_chart"),
        ("approvals_approval_report", _("Review report"), "monitoring"),
        ("audit_event_changelist", _("Audit log"), "receipt_long"),
    ],
    _("Set up"): [
        ("probes_probe_connect", _("Connect a system"), "add_circle"),
        ("probes_probe_changelist", _("Probes"), "cable"),
        ("probes_action_changelist", _("Actions"), "bolt"),
        ("accounts_agent_changelist", _("Agents"), "smart_toy"),
        ("gateway_policy_changelist", _("Policies"), "policy"),
    ],
    _("People and access"): [
        ("accounts_agent_access", _("Who can do what"), "rule"),
        ("accounts_user_changelist", _("Users"), "person"),
        ("auth_group_changelist", _("Groups"), "group"),
        ("accounts_department_changelist", _("Departments"), "apartment"),
        ("accounts_session_changelist", _("Sessions"), "schedule"),
        ("gateway_suspension_changelist", _("Suspensions"), "pause_circle"),
        ("accounts_oauthclient_changelist", _("MCP clients"), "devices"),
        ("accounts_directorykey_changelist", _("SCIM keys"), "sync"),
    ],
    _("Keys and account"): [
        ("accounts_key_changelist", _("Keys and connections"), "key"),
        ("probes_credential_changelist", _("Credentials"), "password"),
        ("own_mfa", _("Second factor"), "phonelink_lock"),
        ("gateway_memory_changelist", _("Memory"), "psychology"),
    ],
}
_REPORTS = ("approvals_approval_report", "gateway_call_usage")
_DAILY = 3  # in a long menu, the sections after these are folded
_LONG = 16


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    visible = {
        f"{model._meta.app_label}_{model._meta.model_name}"
        for model, admin in site._registry.items()
        if admin.has_view_permission(request)
    }
    hidden = [] if visible and (person(request).sees_everything or is_owner(request)) else [*_REPORTS]
    hidden += [] if visible and configures(request) else ["probes_probe_connect"]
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
    for section in sections[1 + _DAILY :] if len(every) > _LONG else ():
        section["collapsible"] = True
    return sections
