from typing import Any

from django.contrib.auth.views import PasswordChangeView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from unfold.sites import UnfoldAdminSite

from approvals.models import Approval
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import person
from reach_platform.admin.layout import overview
from reach_platform.admin.sign_in.passwords import OwnPasswordForm, SignInForm
from reach_platform.gateway.models import Alert, Call

_SHOWN = 30


def _inbox(user: User) -> list[Any]:
    related = [f"{call}__{name}" for call in ("call", "asking_call") for name in ("agent", "action__probe")]
    waiting = Approval.objects.awaiting(user).select_related("requester", *related)
    inbox: list[Any] = list(
        waiting.prefetch_related("reviews__reviewer__groups").order_by("expires_at")[: _SHOWN + 1]
    )
    for approval in inbox:
        approval.asked = call = getattr(approval, "call", None) or approval.asking_call
        approval.what = (
            call.action.title or call.action_name
            if call.approval_id == approval.pk
            else _("A question for you")
        )
        values = call.redactor(call.params).items()
        approval.gist = Truncator(
            ", ".join(f"{name} {' '.join(shown(value)[:200].split())}" for name, value in values)
        ).chars(90)
    return inbox


class Site(UnfoldAdminSite):
    index_template, login_template = "admin/reach/home.html", "admin/reach/login.html"
    index_title = _("Home")

    def __init__(self) -> None:
        super().__init__()
        self.login_form = SignInForm

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        user, inbox = person(request), _inbox(person(request))
        context: dict[str, Any] = {"inbox": inbox[:_SHOWN], "more": inbox[_SHOWN:]}
        context["own_calls"] = Call.objects.filter(user=user).select_related("user").defer("result")[:5]
        if user.sees_everything:
            context["alerts"] = Alert.objects.filter(is_open=True)[:_SHOWN]
            context |= {"attention": overview.attention(), "charts": overview.charts()}
        return super().index(request, context)

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        """Someone who has signed in on another tab goes on to where this one was going."""
        following = request.GET.get("next", "")
        if (
            request.method == "GET"
            and self.has_permission(request)
            and url_has_allowed_host_and_scheme(following, None)
        ):
            return redirect(following if following.startswith("/") else "admin:index")
        return super().login(request, extra_context)

    def password_change(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        view = PasswordChangeView.as_view(
            form_class=OwnPasswordForm,
            success_url=reverse("admin:password_change_done"),
            extra_context=self.each_context(request),
        )
        return view(request)  # type: ignore[return-value]

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:index")


site = Site()
