from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_platform.admin.layout.sites import site

_SECTIONS = {
    _("Work"): [
        ("approvals_approval", _("Approvals"), "approval"),
        ("gateway_call", _("Calls"), "swap_horiz"),
        ("gateway_alert", _("Alerts"), "notifications"),
        ("audit_event", _("Audit log"), "receipt_long"),
    ],
    _("Systems"): [
        ("probes_probe", _("Probes"), "cable"),
        ("probes_action", _("Actions"), "bolt"),
        ("gateway_policy", _("Policies"), "policy"),
    ],
    _("Access"): [
        ("accounts_agent", _("Agents"), "smart_toy"),
        ("accounts_key", _("Keys"), "key"),
        ("probes_credential", _("Credentials"), "password"),
        ("gateway_memory", _("Memory"), "psychology"),
        ("accounts_session", _("Sessions"), "schedule"),
        ("gateway_suspension", _("Suspensions"), "pause_circle"),
        ("accounts_user", _("Users"), "person"),
        ("auth_group", _("Groups"), "group"),
        ("accounts_department", _("Departments"), "apartment"),
    ],
}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    visible = {
        f"{model._meta.app_label}_{model._meta.model_name}"
        for model, admin in site._registry.items()
        if admin.has_view_permission(request)
    }
    sections = [{"items": [{"title": _("Home"), "icon": "home", "link": reverse("admin:index")}]}]
    for heading, entries in _SECTIONS.items():
        items = [
            {"title": title, "icon": icon, "link": reverse(f"admin:{name}_changelist")}
            for name, title, icon in entries
            if name in visible
        ]
        if entries[0][0] == "accounts_agent" and "accounts_agent" in visible:
            explaining = request.path == reverse("admin:accounts_agent_access")
            items[0] |= {"active": False} if explaining else {}
            items.insert(
                1,
                {
                    "title": _("Who can do what"),
                    "icon": "rule",
                    "link": reverse("admin:accounts_agent_access"),
                },
            )
        sections += [{"title": heading, "items": items}] if items else []  # type: ignore[dict-item]
    return sections
