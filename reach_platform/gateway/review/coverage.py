"""Whether the decision on a plan covers one of its calls, now that the call's values and facts are known."""

from dataclasses import replace

from django.db.models import Q
from django.utils import timezone

from approvals.models import Approval
from reach_platform.gateway.access import risk
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.models import Call, PlanStep
from reach_platform.gateway.policy.approvers import ApprovalRequirements
from reach_platform.gateway.policy.reasons import Reason, as_stored, from_stored, reasons_of
from reach_platform.gateway.review import plan_terms, step_amounts
from reach_platform.gateway.review.asking import LAPSED
from reach_platform.gateway.review.digest import void_problem


def judge(call: Call, found: Assessment) -> Assessment:
    """In place of `risk.judge`. It leaves `requirements` only on a call that people have still to see."""
    found, in_plan = risk.weigh(found), found.request.in_plan
    assert in_plan
    step = in_plan.step
    if found.problem or not step.plan.approval:
        return risk.find_people(found)
    assert found.decision
    if in_plan.rolls_back:
        reasons = list(found.decision.reasons)
        return (
            _covered(call, found, reasons)
            if reasons and _covers_undo(step, found, reasons)
            else risk.find_people(found)
        )
    if not _was_shown(step, found):
        found = risk.find_people(found)
        return replace(found, requirements=found.requirements or ApprovalRequirements([]))
    found = _still_holds(step, found)
    return found if found.problem else _covered(call, found, reasons_of(step))


def check_queued(call: Call, found: Assessment) -> Assessment:
    """For a call that its plan's votes let through, and that has waited for a worker since."""
    if found.problem or call.approval_id or not (call.plan_id and call.holds):
        return found
    step = PlanStep.objects.get(Q(call_id=call.pk) | Q(undo_call_id=call.pk), plan=call.plan_id)
    if step.call_id == call.pk:
        return _still_holds(step, found)
    return found if _covers_undo(step, found, reasons_of(call)) else found.denied("votes", LAPSED)


def _covered(call: Call, found: Assessment, reasons: list[Reason]) -> Assessment:
    call.holds = as_stored(reasons)
    return found.passed("votes", f"the decision on plan {call.plan_id} covers it")


def _was_shown(step: PlanStep, found: Assessment) -> bool:
    assert found.decision
    held, shown = (
        [(one["param"], one["value"]) for one in side]
        for side in (found.provenance.held_for, step.held_for or ())
    )
    return (
        all(reason in reasons_of(step) for reason in found.decision.reasons)
        and all(value in shown for value in held)
        and not step_amounts.unbounded_in(step, found.params)
    )


def _still_holds(step: PlanStep, found: Assessment) -> Assessment:
    if not plan_terms.is_sealed(step, found.action, step.terms):
        return found.denied("approval", void_problem(found.action.name))
    return found if _is_agreed(step, found, reasons_of(step), step.digest) else found.denied("votes", LAPSED)


def _covers_undo(step: PlanStep, found: Assessment, reasons: list[Reason]) -> bool:
    approval = step.plan.approval
    assert approval
    if any(reason not in from_stored(step.undo_holds) for reason in reasons):
        return False
    if not plan_terms.is_sealed(step, found.action, step.undo_terms):
        return False
    # A step that ran under a digest had its votes. The page said so where later changes cannot be seen.
    digests = [step.digest, approval.digest * (approval.status == Approval.Status.APPROVED)]
    named = [reason for reason in reasons if not reason.needs_any_person]
    return any(_is_agreed(step, found, named, digest) for digest in digests if digest)


def _is_agreed(step: PlanStep, found: Assessment, reasons: list[Reason], digest: str) -> bool:
    """By today's approvers. Whatever could make a vote lapse makes a new revision, so the answer is kept until then."""
    plan, action = step.plan, found.action

    def count() -> bool:
        assert plan.approval
        needs = plan_terms.requirements_of(step, action, reasons, timezone.now() - plan.created_at).needs
        return all(votes >= need.quorum for need, votes in plan.approval.votes_for(needs, digest))

    asked = repr([replace(reason, why="") for reason in reasons])
    return not reasons or found.config.once(("votes", digest, action.pk, step.user_id, asked), count)
