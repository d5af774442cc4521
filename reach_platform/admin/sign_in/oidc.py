"""Sign-in through OpenID Connect. allauth speaks the protocol; who the person is, is decided here."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.openid_connect import views
from django.conf import settings
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from reach_platform.accounts.credentials import Refused
from reach_platform.gateway.config import oidc


def _turned_back(request: HttpRequest, why: str = "") -> HttpResponse:
    messages.error(request, why or _("Signing in with the provider failed. Try again."))
    return redirect("admin:login")


class Adapter(DefaultSocialAccountAdapter):
    def get_requests_session(self) -> Any:
        oidc.announce()
        return super().get_requests_session()

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        said = sociallogin.account.extra_data
        token, details = said.get("id_token"), said.get("userinfo", {})
        if not token or details.get("sub", token["sub"]) != token["sub"]:
            raise ImmediateHttpResponse(_turned_back(request))
        try:
            user = oidc.admit(details | token)
        except Refused as refused:
            raise ImmediateHttpResponse(_turned_back(request, str(refused))) from None
        auth.login(request, user, backend=settings.AUTHENTICATION_BACKENDS[0])
        following = sociallogin.state.get("next")
        safe = url_has_allowed_host_and_scheme(following, {request.get_host()})
        raise ImmediateHttpResponse(redirect(following if safe else "admin:index"))

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        raise ImmediateHttpResponse(_turned_back(request))


def _catching_outage(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def guarded(request: HttpRequest, provider_id: str) -> HttpResponse:
        try:
            return view(request, provider_id)
        except ImmediateHttpResponse as early:
            return early.response
        except (OSError, KeyError):
            return _turned_back(request)

    return guarded


# Of allauth's pages only these two exist, so there is no second login form and no sign-up.
urlpatterns = [
    path("<provider_id>/login/", require_POST(_catching_outage(views.login)), name="openid_connect_login"),
    path("<provider_id>/callback/", _catching_outage(views.callback), name="openid_connect_callback"),
]
