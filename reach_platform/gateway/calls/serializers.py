"""A call as every door shows it to an agent."""

from typing import Any

from approvals.models import Approval
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.shaping.results import params_for_agent

_UNDER_WAY = "This is still running. Tell the user so, and fetch the result later by this call's id."
_EDITED = "An approver edited this call, so `params` is not what you asked for. Tell the user."
_PRUNED = "This call is old, and its result is no longer kept."
_TO_RELAY: dict[str, str] = {
    Status.PENDING_APPROVAL: "This has not run: it is waiting for a person's approval at approval.url. "
    "Tell the user so, and fetch the result later by this call's id. Do not ask again.",
    Status.QUEUED: _UNDER_WAY,
    Status.RUNNING: _UNDER_WAY,
}


def call_as_json(call: Call) -> dict[str, Any]:
    approval, finished = call.approval or call.question, call.status not in UNFINISHED
    result = (call.result or {}) | {"approval": _answer_to(call.question)} if call.question else call.result
    shown, error = call.for_those_involved, call.error if finished else None
    return {
        "id": str(call.id),
        "trace_id": call.trace_id,
        "action": call.action_name,
        "params": shown(params_for_agent(call)),
        "status": call.status,
        "result": shown(result) if finished else None,
        "headers": shown((finished and call.headers) or {}),
        "error": error and error | {"message": shown(error["message"]), "details": shown(error["details"])},
        "cached": call.cached,
        "remembered": call.remembered,
        "edited": {"by": call.edited_by, "asked": call.asked_params} if call.edited_by else None,
        "message": _PRUNED
        if call.pruned
        else _TO_RELAY.get(call.status, _EDITED if call.edited_by else None),
        "approval": approval and approval_as_json(approval),
        "undoable": call.undoable,
        "undoes": call.undoes_id and str(call.undoes_id),
        "undone_by": call.undone_by and str(call.undone_by),
        "metadata": call.metadata,
        "created_at": timestamp(call.created_at),
        "updated_at": timestamp(call.updated_at),
    }


def approval_as_json(approval: Approval) -> dict[str, Any]:
    return {
        "id": str(approval.id),
        "digest": approval.digest,
        "url": approval.url,
        "status": approval.status,
        "expires_at": timestamp(approval.expires_at),
    }


def _answer_to(question: Approval) -> dict[str, Any]:
    review = question.reviews.first()
    return approval_as_json(question) | {
        "by": review and review.reviewer.username,
        "comment": review and review.comment,
    }


def timestamp(moment: Any) -> str:
    """With Z, since a + would turn into a space when sent back in a query."""
    return str(moment.isoformat(timespec="microseconds")).replace("+00:00", "Z")
