from typing import Any
from uuid import UUID

from django.db.models import Q
from drf_spectacular.utils import extend_schema
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import NotAuthenticated, PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from approvals.models import Approval, Review
from reach_platform.accounts import mfa
from reach_platform.accounts.models import User
from reach_platform.api import serializers
from reach_platform.api.calls import either
from reach_platform.api.errors import refusal
from reach_platform.gateway.calls.serializers import approval_as_json, call_as_json, timestamp
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, ChangeRequest, Plan
from reach_platform.gateway.plans.serializers import outline_of
from reach_platform.gateway.review import inbox
from reach_platform.gateway.review.decisions import VoteOrigin, review
from reach_platform.gateway.review.standing_terms import StandingTerms


class PersonView(APIView):
    authentication_classes = [SessionAuthentication]
    permission_classes = []
    how_to_authenticate = "Sign in to the admin first, and send its session cookie and CSRF token."

    @property
    def person(self) -> User:
        if not isinstance(self.request.user, User):
            if "Authorization" in self.request.headers:
                raise PermissionDenied("No agent credential can confirm or approve. A person must sign in.")
            raise NotAuthenticated
        return self.request.user


def _as_json(row: inbox.Row) -> dict[str, Any]:
    work, call = row.work, row.work if isinstance(row.work, Call) else None
    return approval_as_json(row.approval) | {
        "summary": row.summary,
        "call_id": call and str(call.id),
        "plan_id": str(work.id) if isinstance(work, Plan) else None,
        "action": call and call.action_name,
        "params": call.for_those_involved(call.params) if call else {},
        "risk": row.risks,
        "requester": work.user.username,
        "agent": None if isinstance(work, ChangeRequest) else work.agent.slug,
        "reason": work.redactor(work.reason) if isinstance(work, Plan) else call.reason if call else "",
        "undoable": row.undoable,
        "created_at": timestamp(row.approval.created_at),
    }


class ApprovalsView(PersonView):
    @extend_schema(
        operation_id="list_approvals",
        summary="List what the signed-in person may decide, newest first",
        parameters=[serializers.ApprovalsQuery],
        responses={200: serializers.Approvals, "default": serializers.Refusal},
    )
    def get(self, request: Request) -> Response:
        waiting = Approval.objects.awaiting(self.person).order_by("-created_at", "-id")
        query = serializers.ApprovalsQuery.read(request.query_params)
        if cursor := query.get("cursor"):  # it may have been decided since
            if (last := Approval.objects.filter(pk=cursor).first()) is None:
                message = "cursor: This is not the `next` of an earlier page."
                return refusal(Problem(Code.BAD_REQUEST, message, {"fields": ["cursor"]}))
            waiting = waiting.filter(
                Q(created_at__lt=last.created_at) | Q(created_at=last.created_at, id__lt=last.id)
            )
        limit = query.get("limit", 50)
        rows = inbox.rows_of(waiting[: limit + 1], self.person)
        following = str(rows[limit - 1].approval.id) if rows[limit:] else None
        return Response({"approvals": [*map(_as_json, rows[:limit])], "next": following})


class ReviewsView(PersonView):
    @extend_schema(
        operation_id="create_review",
        summary="Approve or deny, as a signed-in person",
        request=serializers.ReviewRequest,
        responses={
            200: either("CallOrPlan", serializers.CallAnswer, serializers.PlanAnswer),
            "default": serializers.Refusal,
        },
    )
    def post(self, request: Request, id: UUID) -> Response:
        reviewer, body = self.person, serializers.ReviewRequest.read(request.data)
        if "standing" in body:
            body["standing"] = StandingTerms(**body["standing"])
        decision = Review.Decision(body.pop("decision"))
        answer = review(
            approval_id=id,
            reviewer=reviewer,
            decision=decision,
            origin=VoteOrigin("api"),
            fresh_mfa=mfa.is_fresh(request),
            **body,
        )
        if isinstance(answer, Problem):
            return refusal(answer)
        if isinstance(answer, ChangeRequest):
            return Response({"approval": approval_as_json(answer.approval)})
        return Response(call_as_json(answer) if isinstance(answer, Call) else outline_of(answer))
