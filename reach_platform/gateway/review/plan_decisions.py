"""What people and time do to a plan: votes, cancelling, expiry, and a change of configuration."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from approvals import voting
from approvals.models import Approval, Review
from audit.actors import Actor
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway import notifications, plan_state
from reach_platform.gateway.access import config
from reach_platform.gateway.broker import enqueue_plan
from reach_platform.gateway.errors import Code, Problem, mfa_required
from reach_platform.gateway.models import Plan, PlanQuerySet, PlanStatus
from reach_platform.gateway.review import plan_terms, votes

_AS_ASKED = Problem(
    Code.BAD_REQUEST, "A plan is decided as it stands: with no edit, and no standing approval."
)


def review(
    plan_id: UUID,
    *,
    reviewer: User,
    decision: Review.Decision,
    digest: str,
    where: str,
    comment: str,
    with_extras: bool,
    fresh_mfa: bool,
) -> Plan | Problem:
    expire_overdue(Plan.objects.filter(pk=plan_id))
    actor, today = Actor.person(reviewer), config.latest()
    with plan_state.locked(plan_id, actor) as plan:
        assert plan.approval
        if plan.status == PlanStatus.PENDING_APPROVAL:
            plan_terms.refresh_approvers(plan)
        problem = votes.objection(plan, plan.approval, reviewer=reviewer, digest=digest)
        if decision == Review.Decision.APPROVE and not problem:
            problem = (
                _AS_ASKED if with_extras else _obstacle(today, plan, fresh_mfa=fresh_mfa, actor=actor.label)
            )
        if problem:
            body: dict[str, Any] = {
                "decision": decision,
                "digest": digest,
                "comment": comment,
                "error": problem.as_json(),
            }
            plan_state.record_event(plan, Kind.REVIEW_REFUSED, body, actor=actor.label)
            return problem
        vote = voting.vote(plan.approval, reviewer=reviewer, decision=decision, comment=comment)
        plan_state.record_event(
            plan, Kind.PLAN_REVIEWED, votes.event_body(plan.approval, vote, where), actor=actor.label
        )
        if plan.approval.status == Approval.Status.REJECTED:
            plan_state.fail(plan, votes.rejection(vote), PlanStatus.REJECTED, actor=actor.label)
        elif plan.approval.status == Approval.Status.APPROVED:
            plan_state.change(plan, Kind.PLAN_RUNNING, {}, actor=actor.label, status=PlanStatus.RUNNING.value)
            transaction.on_commit(partial(enqueue_plan, plan.pk))
    return plan


def wants_fresh_mfa(plan: Plan) -> bool:
    return any(step.action.setting("fresh_mfa") for step in plan.decided_steps)


def _obstacle(today: config.Config, plan: Plan, *, fresh_mfa: bool, actor: str) -> Problem | None:
    if wants_fresh_mfa(plan) and not fresh_mfa:
        return mfa_required()
    if problem := plan_terms.void_of(today, plan):
        plan_state.fail(plan, problem, PlanStatus.DENIED, actor=actor)
        return votes.will_not_run(plan)
    return None


def cancel(plan_id: UUID, *, actor: Actor) -> Plan | Problem:
    with plan_state.locked(plan_id, actor) as plan:
        if plan.has_ended and plan.ends_as != PlanStatus.CANCELLED:
            message = f"This plan is {plan.status}, so it can no longer be cancelled."
            return Problem(Code.NOT_CANCELLABLE, message, {"status": plan.status})
        if not plan.error:
            plan_state.fail(
                plan,
                Problem(Code.CANCELLED, "This plan was cancelled."),
                PlanStatus.CANCELLED,
                actor=actor.label,
            )
    return plan


def expire_overdue(plans: PlanQuerySet) -> None:
    overdue = plans.filter(status=PlanStatus.PENDING_APPROVAL, approval__expires_at__lte=timezone.now())
    for plan_id in list(overdue.values_list("pk", flat=True)):
        with plan_state.locked(plan_id) as plan:
            if plan.status == PlanStatus.PENDING_APPROVAL and plan.approval and plan.approval.is_overdue:
                problem = Problem(
                    Code.EXPIRED, "Nobody decided in time, so this did not go on. Ask again if needed."
                )
                plan_state.fail(plan, problem, PlanStatus.EXPIRED)


def end_void(is_final: Callable[[Problem], bool], *, actor: Actor) -> None:
    """After a change of configuration. A plan that is under way finds out at its next step."""
    for plan_id in list(Plan.objects.filter(status=PlanStatus.PENDING_APPROVAL).values_list("pk", flat=True)):
        today = config.latest()
        with plan_state.locked(plan_id, actor) as plan:
            if plan.status != PlanStatus.PENDING_APPROVAL:
                continue
            if (problem := plan_terms.void_of(today, plan)) and is_final(problem):
                plan_state.fail(plan, problem, PlanStatus.DENIED, actor=actor.label)
            else:
                _renew_approvers(plan)


def _renew_approvers(plan: Plan) -> None:
    """A vote that has lapsed does not come back, and a change of configuration must not send a write."""
    assert plan.approval
    plan_terms.refresh_approvers(plan)
    if plan.approval.note_lapsed_votes() or plan.approval.is_met():
        rest = plan.steps.filter(round=plan.round)
        plan_state.change(
            plan, Kind.PLAN_CHECKED, {"reason": "its approvers have changed"}, round=plan.round + 1
        )
        plan.approval.reopen(plan_terms.digest_of(plan))
        rest.update(round=plan.round, digest=plan.approval.digest)
        notifications.notify_approvers(plan)
