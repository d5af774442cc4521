"""A plan as every door shows it to an agent."""

from typing import Any

from reach_platform.accounts.models import Session
from reach_platform.gateway.calls.serializers import approval_as_json, calls_as_json, timestamp
from reach_platform.gateway.models import Call, Plan, PlanStatus, PlanStep, Status
from reach_platform.gateway.policy import session_history

_FETCH_LATER = "Tell the user so, and fetch the result later by this plan's id. Do not ask again."
_MESSAGES: dict[str, str] = {
    PlanStatus.PENDING_APPROVAL: f"This plan is waiting for a person's approval at approval.url. {_FETCH_LATER}",
    PlanStatus.RUNNING: f"This plan is still running. {_FETCH_LATER}",
    PlanStatus.PAUSED: f"A step has an unknown outcome, so nothing more is sent until a person has looked. {_FETCH_LATER}",
    PlanStatus.ROLLED_BACK: "This plan did not finish, and none of its writes remains. Tell the user.",
    PlanStatus.STOPPED: "This plan did not finish, and some of its writes remain. Tell the user, and do not repeat it.",
}
_DONE = "Already done: this repeats an earlier plan, and nothing was sent again."


def status_of(step: PlanStep, call: Call | None) -> str:
    if call is None:
        return "skipped" if step.plan.has_ended or step.left_out else "waiting"
    return "undone" if call.undone_by else call.status


def public_status(plan: Plan) -> str:
    return PlanStatus.PENDING_APPROVAL.value if plan.status == PlanStatus.HELD else plan.status


def outline_of(plan: Plan) -> dict[str, Any]:
    """Without its calls, and so without any value."""
    return _as_json(plan, {call.pk: call for call in plan.calls.all()}, None) | {
        "error": None,
        "metadata": {},
    }


def plan_as_json(plan: Plan, session: Session) -> dict[str, Any]:
    """For a session, which from here on has seen what its calls hold."""
    calls = list(plan.calls.prefetch_related("agent", "user", "action__probe"))
    session_history.mark_calls(
        session, [call for call in calls if call.on_worker or call.session_id != session.pk]
    )
    if plan.is_exposed:  # its error and its held values may quote what its own session had read
        session_history.mark_untrusted(session.pk)
    told = dict(zip(calls, calls_as_json(calls), strict=True))
    return _as_json(plan, {call.pk: call for call in calls}, told)


def _as_json(plan: Plan, calls: dict[Any, Call], told: dict[Any, Any] | None) -> dict[str, Any]:
    status = public_status(plan)
    held = (call.approval for call in calls.values() if call.status == Status.PENDING_APPROVAL)
    approval = next(held, plan.approval)
    steps = [
        {
            "id": step.name,
            "action": step.action.name,
            "status": status_of(step, calls.get(step.call_id)),
            "call": (told or {}).get(calls.get(step.call_id)),
            "held_for": [] if told is None else step.held_for or [],
        }
        for step in plan.live_steps
    ]
    return {
        "id": str(plan.id),
        "trace_id": plan.trace_id,
        "status": status,
        "steps": steps,
        "approval": approval and approval_as_json(approval),
        "error": plan.error,
        "message": _DONE if plan.repeated and status == PlanStatus.SUCCEEDED else _MESSAGES.get(status),
        "repeated": plan.repeated,
        "undoes": plan.undoes_id and str(plan.undoes_id),
        "metadata": plan.metadata,
        "created_at": timestamp(plan.created_at),
        "updated_at": timestamp(plan.updated_at),
    }
