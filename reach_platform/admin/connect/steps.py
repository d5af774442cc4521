"""The steps and their order, and the first of them."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from probes.models import Probe
from reach_platform.admin.base.record_admin import RecordAdmin, person, require_owner, url_of

SET_LATER = (
    "allow",
    "approvers",
    "auth_level",
    "allowed_tools",
    "agents",
)  # keys that the connection's form leaves out
_STEPS = {
    "kind": _("Kind"),
    "connection": _("Connection"),
    "pick": _("What it may do"),
    "access": _("Who"),
    "try": _("Try it"),
    "key": _("Key"),
}
_KINDS = {
    "http": (_("A web API"), _("Anything over HTTP. Its actions can come from an OpenAPI document.")),
    "git": (_("Git repositories"), _("Clone, fetch and push. A push waits for approval, with its diff.")),
    "database": (_("A database"), _("PostgreSQL, MariaDB, MySQL or SQLite.")),
    "mcp": (_("An MCP server"), _("Its tools, behind your grants and approvals.")),
    "filesystem": (_("A folder"), _("Text, CSV and Excel files.")),
    "message": (_("Messages"), _("Feishu, DingTalk, WeCom, Slack, email or a webhook.")),
    "browser": (_("A website without an API"), _("A browser reads and clicks its pages.")),
}


def is_connecting(request: HttpRequest) -> bool:
    return "connect" in request.GET


def address(step: str, probe: Probe) -> str:
    if step == "connection":
        return f"{url_of(probe)}?connect=1"
    return reverse(f"admin:probes_probe_{step}", args=[probe.pk])


def frame(step: str, probe: Probe | None) -> dict[str, Any]:
    """For `connect_steps.html`."""
    links = {name: address(name, probe) for name in list(_STEPS)[1:]} if probe else {}
    listed = [
        {"label": label, "link": links.get(name), "current": name == step} for name, label in _STEPS.items()
    ]
    following = [*_STEPS, ""][list(_STEPS).index(step) + 1]
    return {"connect": {"steps": listed, "following": links.get(following)}}


def probe_of(admin: RecordAdmin, request: HttpRequest, object_id: str) -> Probe:
    require_owner(request)
    probe: Probe = admin.row_or_404(request, object_id)
    require_owner(request, probe)
    return probe


def kind_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_owner(request)
    choices = [
        (f"{reverse('admin:probes_probe_add')}?type={kind}&connect=1", *words)
        for kind, words in _KINDS.items()
        if kind != "filesystem" or person(request).is_superuser  # only an admin names a folder
    ]
    return admin.page(
        request, "connect_kind", None, title=_("Connect a system"), choices=choices, **frame("kind", None)
    )
