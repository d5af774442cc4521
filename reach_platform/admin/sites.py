from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from unfold.sites import UnfoldAdminSite

from approvals.models import Approval
from reach_platform.admin.roles import person
from reach_platform.gateway.models import Alert, Call

_SHOWN = 20


class Site(UnfoldAdminSite):
    index_template = "admin/reach/home.html"
    index_title = _("Home")

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        user = person(request)
        inbox = Approval.objects.awaiting(user).select_related(
            "call__agent", "call__action__probe", "requester"
        )
        context = {
            "inbox": inbox.order_by("expires_at")[:_SHOWN],
            "alerts": Alert.objects.filter(is_open=True)[:_SHOWN] if user.sees_everything else [],
            "own_calls": Call.objects.filter(user=user).select_related("user")[:5],
        }
        return super().index(request, context)

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:index")


site = Site()
