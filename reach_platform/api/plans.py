from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.accounts.models import Session
from reach_platform.api import serializers
from reach_platform.api.authentication import AgentView
from reach_platform.api.calls import either, fields_in_headers
from reach_platform.api.errors import refusal, status_of
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Plan
from reach_platform.gateway.plans import asking, queries, undoing
from reach_platform.gateway.plans.serializers import plan_as_json

_ANSWERS = {200: serializers.PlanAnswer, "default": serializers.Refusal}


def _fetched(answer: Plan | Problem, session: Session) -> Response:
    return refusal(answer) if isinstance(answer, Problem) else Response(plan_as_json(answer, session))


def _asked(answer: Plan | Problem, session: Session) -> Response:
    """As for a call, the status says how it stands."""
    response = _fetched(answer, session)
    if isinstance(answer, Plan) and not answer.has_ended:
        response.status_code = 202
    elif isinstance(answer, Plan) and answer.error:
        response.status_code = status_of(answer.error["code"])
    return response


class PlansView(AgentView):
    @extend_schema(
        operation_id="create_plan",
        summary="Ask to run several actions in order, with one decision",
        request=serializers.PlanRequest,
        parameters=[
            OpenApiParameter(
                "Idempotency-Key", location="header", description="Repeating it returns the same plan."
            ),
            OpenApiParameter("traceparent", location="header", description="W3C trace context."),
        ],
        responses={
            200: either("PlanOrDryRun", serializers.PlanAnswer, serializers.DryRunAnswer),
            202: serializers.PlanAnswer,
            "default": serializers.Refusal,
        },
    )
    def post(self, request: Request) -> Response:
        session, body = self.trusted_session, serializers.PlanRequest.read(request.data)
        only_checking = body.pop("dry_run", False)
        asked = asking.PlanRequest(session, **body, **fields_in_headers(request))
        if not only_checking:
            return _asked(asking.submit(asked), session)
        answer = asking.dry_run(asked, read_facts=only_checking == "facts")
        return refusal(answer) if isinstance(answer, Problem) else Response(answer)


class PlanView(AgentView):
    @extend_schema(
        operation_id="get_plan",
        summary="Fetch a plan, optionally waiting for it to end",
        parameters=[serializers.CallQuery],
        responses=_ANSWERS,
    )
    def get(self, request: Request, id: UUID) -> Response:
        session = self.trusted_session
        return _fetched(
            queries.fetch(session, id, **serializers.CallQuery.read(request.query_params)), session
        )


class CancelPlanView(AgentView):
    @extend_schema(
        operation_id="cancel_plan",
        summary="Start no further step. Finished writes follow `on_failure`.",
        request=None,
        responses=_ANSWERS,
    )
    def post(self, request: Request, id: UUID) -> Response:
        session = self.trusted_session
        return _fetched(queries.cancel(session, id), session)


class UndoPlanView(AgentView):
    @extend_schema(
        operation_id="undo_plan",
        summary="Ask to put all its writes back, as a new plan. Asking twice gives the same plan.",
        request=serializers.UndoRequest,
        responses=_ANSWERS | {202: serializers.PlanAnswer},
    )
    def post(self, request: Request, id: UUID) -> Response:
        session = self.trusted_session
        return _asked(
            undoing.undo_for_agent(session, id, **serializers.UndoRequest.read(request.data)), session
        )
