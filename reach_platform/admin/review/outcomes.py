"""What a person is shown of a call's data. Only admins and auditors get more than its agent would today."""

from dataclasses import replace
from typing import Any

from audit.timeline import Step, shown
from reach_platform.accounts.models import User
from reach_platform.admin.base.wording import error_text
from reach_platform.gateway.access.stored_results import outcomes_today
from reach_platform.gateway.models import UNFINISHED, Call
from reach_platform.gateway.policy.session_history import ANSWERED


def outcome_for(user: User, call: Call) -> dict[str, Any]:
    if call.status in UNFINISHED:
        return {}
    outcome: dict[str, Any] | None = {"result": call.result, "error": call.error}
    if call.status in ANSWERED and not user.sees_everything:
        [outcome] = outcomes_today([call])
    if outcome is None:
        return {"withheld": True}
    error, redact = outcome["error"], call.redactor
    told = (error.get("details") or {}).get("body") if error else outcome["result"]
    return {
        "error": error and shown(error_text(error["code"], redact(error["message"]))),
        "result": told is not None and shown(redact(told), indent=2),
    }


def without_answers(step: Step, call: Call) -> Step:
    """An event has the answer as it was then, and the parameters of an undo as they were worked out."""
    hidden = {"result", "headers", "details"}
    if call.status in ANSWERED and step.event.kind.startswith("call."):
        hidden.add("error")
    if call.undoes_id:
        hidden |= {"params", "target"}
    return replace(step, facts=[(name, text) for name, text in step.facts if name not in hidden])
