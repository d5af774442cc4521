from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated, PermissionDenied
from rest_framework.request import Request
from rest_framework.views import APIView

from reach_platform.accounts import credentials
from reach_platform.accounts.models import Key, Session
from reach_platform.api.wire import AlwaysJson
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import identity_problem


class BearerAuthentication(BaseAuthentication):
    """Sets `request.auth` to a Session, or to the Key where that is an agent key."""

    def authenticate(self, request: Request) -> tuple[None, Session | Key] | None:
        if (token := credentials.bearer_token(request.headers.get("Authorization", ""))) is None:
            return None
        try:
            submits = request.method == "POST" and request.path == "/api/v1/calls"
            return None, (config.shared() if submits else credentials).authenticate(
                token, client_ip=client_ip(request)
            )
        except credentials.Refused as refused:
            raise AuthenticationFailed(str(refused)) from None


def client_ip(request: Request) -> str | None:
    """The server has already applied X-Forwarded-For, if it came from a trusted proxy."""
    return request.META.get("REMOTE_ADDR")


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "bearer"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {
            "type": "http",
            "scheme": "bearer",
            "description": "A personal key, session token or agent key.",
        }


class AgentView(APIView):
    authentication_classes = [BearerAuthentication]
    content_negotiation_class = AlwaysJson
    how_to_authenticate = "Send a key or a session token in the header `Authorization: Bearer ...`."

    def check_permissions(self, request: Request) -> None:
        if request.auth is None:
            raise NotAuthenticated

    @property
    def session(self) -> Session:
        if not isinstance(self.request.auth, Session):
            raise PermissionDenied(
                "An agent key can only open sessions. Use the token from POST /api/v1/sessions."
            )
        return self.request.auth

    @property
    def trusted_session(self) -> Session:
        """For routes that do not run the pipeline, and so would miss a withdrawn `acts_for`."""
        if problem := identity_problem(self.session.key, self.session.user):
            raise PermissionDenied(problem.message)
        return self.session
