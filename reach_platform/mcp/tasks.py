"""The tasks extension. A task is a call or a plan under another name, so it survives whatever that does."""

from typing import Any
from uuid import UUID

from reach_platform.accounts.models import Session
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.calls import queries
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import OPEN_PLAN, UNFINISHED, Status
from reach_platform.gateway.plans import queries as plan_queries
from reach_platform.mcp.own_tools import told_plan
from reach_platform.mcp.results import Told
from reach_platform.mcp.tools import as_told

EXTENSION = "io.modelcontextprotocol/tasks"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_POLL_MS = {Status.PENDING_APPROVAL.value: 5000}


def is_declared(meta: Any) -> bool:
    match meta:
        case {"io.modelcontextprotocol/clientCapabilities": {"extensions": dict(extensions)}}:
            return EXTENSION in extensions
    return False


def is_unfinished(call: dict[str, Any]) -> bool:
    return call["status"] in (*UNFINISHED, *OPEN_PLAN)


def as_task(call: dict[str, Any]) -> dict[str, Any]:
    """A call that is denied or fails is a completed task whose result is an error, as for any tool."""
    status = (
        "cancelled"
        if call["status"] == Status.CANCELLED
        else "working"
        if is_unfinished(call)
        else "completed"
    )
    waiting = call["status"] == Status.PENDING_APPROVAL
    return {
        "taskId": call["id"],
        "status": status,
        "statusMessage": f"Waiting for approval at {call['approval']['url']}" if waiting else call["status"],
        "createdAt": call["created_at"],
        "lastUpdatedAt": call["updated_at"],
        "ttlMs": None,
        "pollIntervalMs": _POLL_MS.get(call["status"], 1000),
    }


def find(session: Session, task_id: str, *, cancel: bool, wait: float = 0) -> Told | Problem:
    """Cancelling is a wish: a write that has started goes on, and the task shows how it ended."""
    try:
        call_id = UUID(task_id)
    except ValueError:
        return queries.NO_SUCH_CALL
    if problem := identity_problem(session.key, session.user):
        return problem
    if plan_queries.has(session, call_id):
        if cancel:
            plan_queries.cancel(session, call_id)
        return told_plan(plan_queries.fetch(session, call_id, wait=wait), session)
    if cancel:
        queries.cancel(session, call_id)
    call = queries.fetch(session, call_id, wait=wait)
    return as_told(session, call_as_json(call)) if call else queries.NO_SUCH_CALL
