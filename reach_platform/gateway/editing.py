"""An approver's change to a waiting call. The result is checked as a new call would be."""

from copy import copy
from dataclasses import asdict, replace
from decimal import Decimal, InvalidOperation
from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway.audience import Hold, audience_for
from reach_platform.gateway.binding import digest_of, recheck
from reach_platform.gateway.models import Call
from reach_platform.gateway.problems import Code, Problem
from reach_platform.gateway.transitions import note


def changes_in(call: Call, params: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in params.items()
        if name not in call.params
        or value != call.params[name]
        or isinstance(value, bool) != isinstance(call.params[name], bool)
    }


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _raises(old: Any, new: Any) -> bool:
    """Below zero is no lower: many targets read it as the opposite payment."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_raises(old.get(name, 0 if _number(item) else None), item) for name, item in new.items())
    if isinstance(old, list) and isinstance(new, list):
        kept = all(item in old and new.count(item) <= old.count(item) for item in new)
        return not kept and (len(new) > len(old) or any(map(_raises, old, new)))
    if (was := _number(old)) is None:
        return False
    now = _number(new)
    return now is None or now > was or now < min(was, Decimal(0))


def _objection(call: Call, changes: dict[str, Any]) -> Problem | None:
    for name, value in changes.items():
        if name not in call.action.editable or name not in call.params:
            return Problem(
                Code.INVALID_PARAMS, _("%s cannot be edited.") % name[:64], {"params": [name[:64]]}
            )
        if _raises(call.params[name], value):
            return Problem(Code.INVALID_PARAMS, _("%s can only be lowered.") % name, {"params": [name]})
    return None


def edit(
    call: Call, approval: Approval, changes: dict[str, Any], *, editor: User, actor: str
) -> Problem | None:
    """The caller holds the call's lock. After a Problem, nothing has changed."""
    if problem := _objection(call, changes):
        return problem
    edited = copy(call)
    edited.params, edited.approval = call.params | changes, None
    decision = recheck(edited)
    if decision.problem:
        return decision.problem
    holds = decision.holds
    if approval.is_confirmation and not all(hold.confirm for hold in holds):
        return Problem(
            Code.POLICY_DENIED, _("With these values it needs other people's approval. Ask again.")
        )
    if not approval.is_confirmation and all(hold.confirm for hold in holds):
        # An edit never takes a call from its approvers.
        holds = [replace(Hold(**hold), quorum=None) for hold in call.holds]

    before, redact = call.params, call.redactor
    call.asked_params = call.asked_params or before
    call.params, call.target, call.holds = (
        edited.params,
        decision.target,
        [asdict(hold) for hold in holds] or call.holds,
    )
    call.round, call.edited_by = call.round + 1, editor.username
    call.save(update_fields=["asked_params", "params", "target", "holds", "round", "edited_by"])
    call.tallies.all().delete()
    approval.reopen(digest_of(call, decision.action))
    if not approval.is_confirmation:
        audience_for(decision.action, call.user, holds).address(approval)
    body = {"params": call.params, "params_before": redact(before), "digest": approval.digest}
    note(call, Kind.CALL_EDITED, decision.as_body() | body, actor=actor)
    return None
