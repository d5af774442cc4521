from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import NotAuthenticated, PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from approvals.models import Review
from reach_platform.accounts.models import User
from reach_platform.api import serializers
from reach_platform.api.errors import refusal
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.review.decisions import review


class ReviewsView(APIView):
    authentication_classes = [SessionAuthentication]
    permission_classes = []
    how_to_authenticate = "Sign in to the admin first, and send its session cookie and CSRF token."

    @extend_schema(
        operation_id="create_review",
        summary="Approve or deny, as a signed-in person",
        request=serializers.ReviewRequest,
        responses={200: serializers.CallAnswer, "default": serializers.Refusal},
    )
    def post(self, request: Request, id: UUID) -> Response:
        if not isinstance(request.user, User):
            if "Authorization" in request.headers:
                raise PermissionDenied("No agent credential can confirm or approve. A person must sign in.")
            raise NotAuthenticated
        body = serializers.ReviewRequest.read(request.data)
        decision = Review.Decision(body.pop("decision"))
        answer = review(approval_id=id, reviewer=request.user, decision=decision, **body)
        return refusal(answer) if isinstance(answer, Problem) else Response(call_as_json(answer))
