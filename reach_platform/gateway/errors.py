"""Refusals and failures as values. Raising one would roll back its audit event."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from agent_reach import ProbeError
from reach_platform.accounts import mfa


class Code(StrEnum):
    BAD_REQUEST = "bad_request"
    UNAUTHENTICATED = "unauthenticated"
    NOT_FOUND = "not_found"
    PERMISSION_DENIED = "permission_denied"
    POLICY_DENIED = "policy_denied"
    OUT_OF_BOUNDS = "out_of_bounds"
    MISSING_CREDENTIAL = "missing_credential"
    MFA_REQUIRED = "mfa_required"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    UNKNOWN_ACTION = "unknown_action"
    STALE_APPROVAL = "stale_approval"
    NOT_CANCELLABLE = "not_cancellable"
    NOT_UNDOABLE = "not_undoable"
    CHANGED_SINCE = "changed_since"
    TOO_FEW_ROWS = "too_few_rows"
    INVALID_PARAMS = "invalid_params"
    NEEDS_CLARIFICATION = "needs_clarification"
    IDEMPOTENCY_MISMATCH = "idempotency_mismatch"
    RATE_LIMITED = "rate_limited"
    CIRCUIT_OPEN = "circuit_open"
    AUDIT_UNAVAILABLE = "audit_unavailable"
    UPSTREAM_ERROR = "upstream_error"
    FACT_UNAVAILABLE = "fact_unavailable"
    RESULT_TOO_LARGE = "result_too_large"
    BROWSER_SESSION_LOST = "browser_session_lost"
    MODEL_ERROR = "model_error"
    TIMEOUT = "timeout"
    OUTCOME_UNKNOWN = "outcome_unknown"


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, error: ProbeError) -> "Problem":
        return cls(error.code, error.message, error.details)

    def as_json(self) -> dict[str, Any]:
        return {"code": str(self.code), "message": self.message, "details": self.details}


# The same words whether the action exists elsewhere or nowhere.
UNKNOWN_ACTION = Problem(
    Code.UNKNOWN_ACTION,
    "This capability is not enabled. Use only the actions in your tool list; do not guess other names.",
)
AUDIT_UNAVAILABLE = Problem(
    Code.AUDIT_UNAVAILABLE,
    "The audit log cannot be written, so the request was not served. Try again shortly.",
)
INTERRUPTED_READ = Problem(Code.TIMEOUT, "The gateway was interrupted during this read. Try again.")


def retry_advice(cause: str, *, how: str = "") -> str:
    """After a read that a call depends on has failed with this code."""
    if cause in (Code.INVALID_PARAMS, Code.OUT_OF_BOUNDS, Code.UNKNOWN_ACTION, Code.RESULT_TOO_LARGE):
        return "The same call would fail again. If its parameters are right, tell the user to ask an administrator."
    return f"Ask again later{how}."


def mfa_required() -> Problem:
    message = _("This needs your second factor. Use it in the admin, and then vote again.")
    return Problem(Code.MFA_REQUIRED, message, {"url": settings.REACH_PUBLIC_URL + mfa.PAGE})
