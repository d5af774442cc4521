from typing import Any
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, PolymorphicProxySerializer, extend_schema
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.api import serializers
from reach_platform.api.authentication import AgentView
from reach_platform.api.errors import refusal, status_of
from reach_platform.gateway import tracing
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls import queries
from reach_platform.gateway.calls.serializers import answer_as_json, call_as_json
from reach_platform.gateway.calls.submit import dry_run, submit
from reach_platform.gateway.calls.undo import undo_for_agent
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import UNFINISHED, Call, Status


def either(name: str, *alternatives: type[serializers.StrictSerializer]) -> PolymorphicProxySerializer:
    return PolymorphicProxySerializer(name, list(alternatives), resource_type_field_name=None)


def fields_in_headers(request: Request) -> dict[str, Any]:
    key = request.headers.get("Idempotency-Key", "").strip().strip('"')
    if len(key) > 255:
        raise ValidationError({"Idempotency-Key": ["Must be at most 255 characters."]})
    return {"idempotency_key": key, **tracing.continuing(request.headers.get("traceparent", ""))}


def _http_status(call: Call) -> int:
    if call.status in UNFINISHED:
        return 202
    return 200 if call.status == Status.SUCCEEDED else status_of(call.error["code"])


class CallsView(AgentView):
    @extend_schema(
        operation_id="create_call",
        summary="Ask to run an action",
        request=serializers.CallRequest,
        parameters=[
            OpenApiParameter(
                "Idempotency-Key", location="header", description="Repeating it returns the same call."
            ),
            OpenApiParameter("traceparent", location="header", description="W3C trace context."),
        ],
        responses={
            200: either("CallOrDryRun", serializers.CallAnswer, serializers.DryRunAnswer),
            202: serializers.CallAnswer,
            "default": serializers.Refusal,
        },
    )
    def post(self, request: Request) -> Response:
        session, body = self.session, serializers.CallRequest.read(request.data)
        only_checking = body.pop("dry_run", False)
        body.update(fields_in_headers(request))
        call_request = CallRequest(session=session, params=body.pop("params", {}), **body)
        answer = (
            dry_run(call_request, read_facts=only_checking == "facts")
            if only_checking
            else submit(call_request)
        )
        if isinstance(answer, Problem):
            return refusal(answer)
        if isinstance(answer, Call):
            return Response(answer_as_json(answer), status=_http_status(answer))
        return Response({"decision": answer.outcome, "error": answer.problem and answer.problem.as_json()})

    @extend_schema(
        operation_id="list_calls",
        summary="List this agent's calls for this user, newest first",
        parameters=[serializers.CallsQuery],
        responses={200: serializers.Calls, "default": serializers.Refusal},
    )
    def get(self, request: Request) -> Response:
        page = queries.page(self.trusted_session, **serializers.CallsQuery.read(request.query_params))
        return refusal(page) if isinstance(page, Problem) else Response(page)


class CallView(AgentView):
    @extend_schema(
        operation_id="get_call",
        summary="Fetch a call, optionally waiting for it to end",
        parameters=[serializers.CallQuery],
        responses={200: serializers.CallAnswer, "default": serializers.Refusal},
    )
    def get(self, request: Request, id: UUID) -> Response:
        call = queries.fetch(self.trusted_session, id, **serializers.CallQuery.read(request.query_params))
        return Response(call_as_json(call)) if call else refusal(queries.NO_SUCH_CALL)


class CancelView(AgentView):
    @extend_schema(
        operation_id="cancel_call",
        summary="Cancel a call that has not started",
        request=None,
        responses={200: serializers.CallAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request, id: UUID) -> Response:
        answer = queries.cancel(self.trusted_session, id)
        return refusal(answer) if isinstance(answer, Problem) else Response(call_as_json(answer))


class UndoView(AgentView):
    @extend_schema(
        operation_id="undo_call",
        summary="Ask to put a write back. Asking twice gives the same call.",
        request=serializers.UndoRequest,
        responses={200: serializers.CallAnswer, 202: serializers.CallAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request, id: UUID) -> Response:
        session, body = self.session, serializers.UndoRequest.read(request.data)
        answer = undo_for_agent(
            session, id, **body, **tracing.continuing(request.headers.get("traceparent", ""))
        )
        return (
            refusal(answer)
            if isinstance(answer, Problem)
            else Response(call_as_json(answer), status=_http_status(answer))
        )
