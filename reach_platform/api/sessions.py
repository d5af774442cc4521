from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import PermissionDenied, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.accounts import credentials
from reach_platform.accounts.models import Key
from reach_platform.api import serializers
from reach_platform.api.authentication import AgentView, client_ip
from reach_platform.gateway.calls.serializers import timestamp
from reach_platform.gateway.config import oidc


class SessionsView(AgentView):
    @extend_schema(
        operation_id="open_session",
        summary="Open a session for a user, with an agent key",
        request=serializers.SessionRequest,
        responses={201: serializers.SessionAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request) -> Response:
        if not isinstance(request.auth, Key):
            raise PermissionDenied("Only an agent key opens sessions. A personal key is used directly.")
        body = serializers.SessionRequest.read(request.data)
        if ("user" in body) == ("user_token" in body):
            raise ValidationError({"user": ["Give either user or user_token."]})
        try:
            name = body.get("user") or oidc.person_with(body["user_token"]).username
            session, token = credentials.open_session(
                key=request.auth, username=name, client_ip=body.get("client_ip") or client_ip(request)
            )
        except credentials.Refused as refused:
            raise PermissionDenied(str(refused)) from None
        return Response({"token": token, "expires_at": timestamp(session.expires_at)}, status=201)
