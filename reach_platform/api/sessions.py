from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound, PermissionDenied, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.accounts import credentials
from reach_platform.accounts.models import Key, Session
from reach_platform.api import serializers
from reach_platform.api.authentication import AgentView, client_ip
from reach_platform.gateway.calls.serializers import timestamp
from reach_platform.gateway.calls.user_turns import add_turn
from reach_platform.gateway.config import oidc


def _agent_key(request: Request) -> Key:
    """A model may hold a session's token, and must not speak for its user."""
    if not isinstance(request.auth, Key):
        raise PermissionDenied(
            "Only an agent key opens sessions and adds turns. A personal key is used directly."
        )
    return request.auth


def _after_turn(session: Session, body: dict[str, Any]) -> dict[str, str]:
    add_turn(session, body.get("utterance", ""), body.get("expects"))
    return {"id": str(session.pk), "expires_at": timestamp(session.expires_at)}


class SessionsView(AgentView):
    @extend_schema(
        operation_id="open_session",
        summary="Open a session for a user, with an agent key",
        request=serializers.SessionRequest,
        responses={201: serializers.SessionAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request) -> Response:
        key, body = _agent_key(request), serializers.SessionRequest.read(request.data)
        if ("user" in body) == ("user_token" in body):
            raise ValidationError({"user": ["Give either user or user_token."]})
        try:
            name = body.get("user") or oidc.person_with(body["user_token"]).username
            session, token = credentials.open_session(
                key=key,
                username=name,
                client_ip=body.get("client_ip") or client_ip(request),
                continues=body.get("continues"),
                conversation=body.get("conversation", ""),
            )
        except credentials.Refused as refused:
            raise PermissionDenied(str(refused)) from None
        return Response(_after_turn(session, body) | {"token": token}, status=201)


class TurnsView(AgentView):
    @extend_schema(
        operation_id="add_turn",
        summary="Pass on the user's next words, and renew the session, with an agent key",
        request=serializers.TurnRequest,
        responses={200: serializers.TurnAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request, id: UUID) -> Response:
        key, body = _agent_key(request), serializers.TurnRequest.read(request.data)
        try:
            return Response(_after_turn(credentials.renew(key, id), body))
        except credentials.Refused as refused:
            raise NotFound(str(refused)) from None
