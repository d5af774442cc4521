from functools import partial
from typing import Any

from django.contrib.auth.views import PasswordChangeView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext_lazy as _
from unfold.sites import UnfoldAdminSite

from reach_platform.admin.base import pickers
from reach_platform.admin.base.record_admin import configures, person
from reach_platform.admin.layout import overview, stale_pages
from reach_platform.admin.sign_in import mfa
from reach_platform.admin.sign_in.passwords import OwnPasswordForm, SignInForm
from reach_platform.gateway.models import Alert, Call
from reach_platform.gateway.policy import teams
from reach_platform.gateway.review import inbox
from reach_platform.gateway.summaries import summary_of

_SHOWN, _IN_INBOX = 30, 10


class Site(UnfoldAdminSite):
    index_template, login_template = "admin/reach/home.html", "admin/reach/login.html"
    index_title = _("Home")

    def __init__(self) -> None:
        super().__init__()
        self.login_form = SignInForm

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        return super().admin_view(stale_pages.checked(self, view), cacheable)

    def get_urls(self) -> list[Any]:
        return [
            path("choices/", self.admin_view(pickers.choices_view), name="choices"),
            path("second-factor/", self.admin_view(partial(mfa.view, self)), name="own_mfa"),
            *super().get_urls(),
        ]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return dict(
            super().each_context(request),
            editor_settings=pickers.editor_settings,
            configures=partial(configures, request),
        )

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        user = person(request)
        rows = inbox.rows_of(inbox.waiting_for(user)[: _IN_INBOX + 1], user)
        context: dict[str, Any] = {"inbox": rows[:_IN_INBOX], "more": rows[_IN_INBOX:]}
        own_calls = Call.objects.filter(user=user).select_related("action__probe").defer("result")[:5]
        context["own_calls"] = [(call, summary_of(call)) for call in own_calls]
        alerts = teams.in_view(Alert.objects.filter(is_open=True)).select_related("call__action__probe")[
            :_SHOWN
        ]
        context["alerts"] = [(alert, alert.call and summary_of(alert.call)) for alert in alerts]
        if user.sees_everything:
            context |= {"attention": overview.attention(), "charts": overview.charts()}
            context |= {"writes": overview.writes(), "denying": overview.denying_rules()}
            context["first_steps"] = overview.first_steps() if user.is_superuser else []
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
