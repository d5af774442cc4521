"""A call as every door shows it to an agent."""

from typing import Any

from reach_platform.gateway.models import UNFINISHED, Call, Status

_UNDER_WAY = "This is still running. Tell the user so, and fetch the result later by this call's id."
_TO_RELAY: dict[str, str] = {
    Status.PENDING_APPROVAL: "This has not run: it is waiting for a person's approval at approval.url. "
    "Tell the user so, and fetch the result later by this call's id. Do not ask again.",
    Status.QUEUED: _UNDER_WAY,
    Status.RUNNING: _UNDER_WAY,
}


def call_as_json(call: Call) -> dict[str, Any]:
    approval, finished = call.approval, call.status not in UNFINISHED
    return {
        "id": str(call.id),
        "trace_id": call.trace_id,
        "action": call.action_name,
        "params": call.params,
        "status": call.status,
        "result": call.result if finished else None,
        "error": call.error if finished else None,
        "cached": call.cached,
        "message": _TO_RELAY.get(call.status),
        "approval": approval
        and {
            "id": str(approval.id),
            "digest": approval.digest,
            "url": call.approval_url,
            "status": approval.status,
            "expires_at": timestamp(approval.expires_at),
        },
        "metadata": call.metadata,
        "created_at": timestamp(call.created_at),
        "updated_at": timestamp(call.updated_at),
    }


def timestamp(moment: Any) -> str:
    """With Z, since a + would turn into a space when sent back in a query."""
    return str(moment.isoformat(timespec="microseconds")).replace("+00:00", "Z")
