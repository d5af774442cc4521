"""From the gateway's codes, and from exceptions, to HTTP."""

import logging
from typing import Any

from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.response import Response

from reach_platform.gateway.errors import AUDIT_UNAVAILABLE, Code, Problem

logger = logging.getLogger(__name__)

_STATUSES: dict[str, int] = {
    code: status
    for status, codes in {
        400: [Code.BAD_REQUEST],
        401: [Code.UNAUTHENTICATED],
        403: [
            Code.PERMISSION_DENIED,
            Code.POLICY_DENIED,
            Code.OUT_OF_BOUNDS,
            Code.MISSING_CREDENTIAL,
            Code.MFA_REQUIRED,
            Code.REJECTED,
            Code.EXPIRED,
            Code.CANCELLED,
        ],
        404: [Code.UNKNOWN_ACTION, Code.NOT_FOUND],
        409: [
            Code.STALE_APPROVAL,
            Code.NOT_CANCELLABLE,
            Code.BROWSER_SESSION_LOST,
            Code.TOO_FEW_ROWS,
            Code.NOT_UNDOABLE,
            Code.CHANGED_SINCE,
        ],
        422: [Code.INVALID_PARAMS, Code.NEEDS_CLARIFICATION, Code.IDEMPOTENCY_MISMATCH],
        429: [Code.RATE_LIMITED],
        503: [Code.AUDIT_UNAVAILABLE, Code.CIRCUIT_OPEN],
        504: [Code.TIMEOUT, Code.OUTCOME_UNKNOWN],
    }.items()
    for code in codes
}


def status_of(code: str) -> int:
    return _STATUSES.get(code, 502)


def refusal(problem: Problem, *, status: int | None = None) -> Response:
    status = status or status_of(problem.code)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if "retry_after" in problem.details:
        headers["Retry-After"] = str(problem.details["retry_after"])
    return Response({"error": problem.as_json()}, status=status, headers=headers)


def _in_words(faults: Any) -> str:
    """DRF nests the faults of a field that is an object or a list."""
    if isinstance(faults, dict):
        return " ".join(f"{name}: {_in_words(inner)}" for name, inner in faults.items())
    return " ".join(map(_in_words, faults)) if isinstance(faults, list) else str(faults)


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, DatabaseError):
        logger.error("A request was refused because the database failed: %s", type(error).__name__)
        return refusal(AUDIT_UNAVAILABLE)
    if isinstance(error, exceptions.ValidationError):
        faults = error.detail if isinstance(error.detail, dict) else {"body": error.detail}
        fields = {str(name): _in_words(messages) for name, messages in faults.items()}
        message = " ".join(f"{name}: {text}" for name, text in fields.items())
        return refusal(Problem(Code.BAD_REQUEST, message, {"fields": list(fields)}))
    if isinstance(error, exceptions.NotAuthenticated):
        return refusal(Problem(Code.UNAUTHENTICATED, context["view"].how_to_authenticate))
    if isinstance(error, exceptions.AuthenticationFailed):
        return refusal(Problem(Code.UNAUTHENTICATED, str(error.detail)))
    if isinstance(error, exceptions.UnsupportedMediaType):
        return refusal(
            Problem(Code.BAD_REQUEST, "Send the body as JSON, with Content-Type: application/json.")
        )
    if isinstance(error, exceptions.APIException):
        code = {403: Code.PERMISSION_DENIED, 404: Code.NOT_FOUND}.get(error.status_code, Code.BAD_REQUEST)
        return refusal(Problem(code, str(error.detail)), status=error.status_code)
    return None


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    problem = Problem(
        Code.NOT_FOUND, "There is no such route or id. Routes have no trailing slash; see /api/docs."
    )
    return JsonResponse({"error": problem.as_json()}, status=404)
