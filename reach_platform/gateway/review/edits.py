"""An approver's change to a waiting call. The result is checked as a new call would be."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.chain import lock_head
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint, likeness
from reach_platform.gateway.models import Call, TotalShare
from reach_platform.gateway.outbound import snapshots
from reach_platform.gateway.policy import totals
from reach_platform.gateway.policy.approvers import ApprovalRequirements, requirements_for
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.reasons import Cause, Reason, as_stored, merged, reasons_of
from reach_platform.gateway.policy.schema import Fact
from reach_platform.gateway.review import previews
from reach_platform.gateway.review.amounts import only_lowers
from reach_platform.gateway.review.digest import recheck, start_new_round
from reach_platform.gateway.state import record_event
from reach_platform.gateway.summaries import summary_of


def editable_in(call: Call) -> list[str]:
    """An undo puts back exactly what was there, and a question has no parameters to run."""
    fixed = call.undoes_id or call.question_id
    return [] if fixed else [name for name in call.action.editable if name in call.params]


def changes_in(call: Call, params: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in params.items()
        if name not in call.params
        or value != call.params[name]
        or isinstance(value, bool) != isinstance(call.params[name], bool)
    }


def _objection(call: Call, changes: dict[str, Any]) -> Problem | None:
    for name, value in changes.items():
        if name not in editable_in(call):
            return Problem(
                Code.INVALID_PARAMS, _("%s cannot be edited.") % name[:64], {"params": [name[:64]]}
            )
        if not only_lowers(call.params[name], value):
            message = _("%s can only be lowered. No amount in it may be raised, added or left out.") % name
            return Problem(Code.INVALID_PARAMS, message, {"params": [name]})
    return None


@dataclass(frozen=True)
class CheckedEdit:
    found: Assessment
    reasons: list[Reason]
    requirements: ApprovalRequirements


def _facts_after(call: Call, changes: dict[str, Any]) -> dict[str, Any] | None:
    """Those that are still about this call. The worker reads them all again in any case."""
    stale = [*(f"params.{name}" for name in changes), *(f"facts.{name}" for name in call.action.own_facts)]
    for name, entry in (call.action.facts or {}).items():
        if any(reads(text, *stale) for text in Fact.model_validate(entry).expressions):
            stale.append(f"facts.{name}")
    return call.facts and {name: value for name, value in call.facts.items() if f"facts.{name}" not in stale}


def check_edit(call: Call, approval: Approval, changes: dict[str, Any]) -> CheckedEdit | Problem:
    """In a transaction. It changes nothing."""
    if problem := _objection(call, changes):
        return problem
    edited = copy(call)
    edited.params, edited.approval = call.params | changes, None
    edited.asked_params = call.asked_params or call.params
    edited.facts = _facts_after(call, changes)
    found = recheck(config.latest(), edited, edited=True)
    if found.problem:
        return found.problem
    assert found.decision
    reasons = list(found.decision.reasons)
    needs_approvers = not all(reason.confirm for reason in reasons)
    if approval.is_confirmation and needs_approvers:
        return Problem(
            Code.POLICY_DENIED, _("With these values it needs other people's approval. Ask again.")
        )
    # An edit never takes a call from its approvers, and answers no reason that is not about its values.
    kept = [
        reason if needs_approvers else replace(reason, quorum=None)
        for reason in reasons_of(call)
        if not (needs_approvers and reason.cause in (Cause.LEVEL, Cause.RULE))
    ]
    reasons, waited = merged(kept, reasons), timezone.now() - call.created_at
    return CheckedEdit(found, reasons, requirements_for(found.action, call.user, reasons, waited=waited))


def edit(
    call: Call, approval: Approval, changes: dict[str, Any], *, editor: User, actor: str
) -> Problem | None:
    """The caller holds the call's lock. After a Problem, nothing has changed."""
    lock_head()  # so that no other call joins its totals meanwhile
    checked = check_edit(call, approval, changes)
    if isinstance(checked, Problem):
        return checked
    found, before = checked.found, call.redactor(call.params)
    call.asked_params = call.asked_params or call.params
    call.params, call.target, call.edited_by = found.params, found.target, editor.username
    call.holds, call.held_for = as_stored(checked.reasons), found.provenance.held_for or None
    call.context, call.facts = found.as_context(), _facts_after(call, changes)
    call.edited_fingerprint = fingerprint(call.action_name, call.params)
    call.likeness = likeness(call.action_name, call.params) if call.write else ""
    call.resource = snapshots.resource_of(call)
    call.updated_at = timezone.now()
    call.save()
    call.total_shares.all().delete()
    assert found.context
    TotalShare.objects.bulk_create(totals.shares_of(call, found.config.policies, found.context))
    previews.forget_prediction(call)
    start_new_round(call, found.action)
    checked.requirements.address(approval, asked_at=call.created_at)
    approval.summary = summary_of(call)
    approval.save(update_fields=["summary"])
    body = {"params": call.params, "params_before": before, "digest": approval.digest}
    record_event(call, Kind.CALL_EDITED, found.as_body() | body, actor=actor)
    return None
