"""What people do to a waiting call. Every door approves through `review`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from approvals import voting
from approvals.models import Approval, Review
from audit.actors import Actor, acting_as
from audit.models import Kind
from probes.units import seconds
from reach_platform.accounts.models import User
from reach_platform.gateway import notifications
from reach_platform.gateway.access import config
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.errors import Code, Problem, mfa_required
from reach_platform.gateway.models import (
    CANCELLABLE,
    Call,
    CallQuerySet,
    ChangeRequest,
    Plan,
    Preview,
    StandingApproval,
    Status,
)
from reach_platform.gateway.outbound import questions
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.review import edits, plan_decisions, previews, standing_terms, votes
from reach_platform.gateway.review.digest import recheck, refresh_approvers
from reach_platform.gateway.review.standing_terms import StandingTerms
from reach_platform.gateway.state import end_unsent, record_event, transition

LONGEST_COMMENT = 4000


@dataclass(frozen=True)
class VoteOrigin:
    """For the audit log: where a vote was cast, and whether the preview of what it approves was there."""

    where: str
    preview: bool = False


_review_change: Callable[..., ChangeRequest | Problem]


def set_change_reviewer(reviewer: Callable[..., ChangeRequest | Problem]) -> None:
    """Changing configuration is above this layer. The app hands it down at start."""
    global _review_change
    _review_change = reviewer


def review(
    *,
    approval_id: UUID,
    reviewer: User,
    decision: Review.Decision,
    digest: str,
    origin: VoteOrigin,
    comment: str = "",
    params: dict[str, Any] | None = None,
    standing: StandingTerms | None = None,
    fresh_mfa: bool = False,
) -> Call | Plan | ChangeRequest | Problem:
    """`fresh_mfa` says that the reviewer has just used their second factor."""
    if plan_id := Plan.objects.filter(approval=approval_id).values_list("pk", flat=True).first():
        return plan_decisions.review(
            plan_id,
            reviewer=reviewer,
            decision=decision,
            digest=digest,
            where=origin.where,
            comment=comment,
            with_extras=bool(params or standing),
            fresh_mfa=fresh_mfa,
        )
    if ChangeRequest.objects.filter(approval=approval_id).exists():
        if params or standing:
            return Problem(Code.BAD_REQUEST, "A change of configuration is approved as it is, and only once.")
        vote_on = partial(_review_change, approval_id, reviewer=reviewer, decision=decision, digest=digest)
        return vote_on(where=origin.where, comment=comment)
    expire_overdue(Call.objects.behind(approval_id))
    actor, approving = Actor.person(reviewer), decision == Review.Decision.APPROVE
    body = {"decision": decision, "digest": digest, "comment": comment}
    today = config.latest()
    with transaction.atomic(), acting_as(actor):
        call = Call.objects.locked().behind(approval_id).first()
        if call is None:
            return Problem(Code.NOT_FOUND, "There is no such approval.")
        is_question = call.question_id == approval_id
        approval = call.question if is_question else call.approval
        assert approval
        if call.status == Status.PENDING_APPROVAL:
            refresh_approvers(call, call.action)
        problem = votes.objection(call, approval, reviewer=reviewer, digest=digest)
        if approving and not (problem or fresh_mfa) and call.action.setting("fresh_mfa"):
            problem = mfa_required()
        changes = edits.changes_in(call, params or {}) if approving and not is_question else {}
        if approving and not (problem or is_question):
            problem = _deny_if_void(today, call, actor=actor.label)
        given = (
            standing_terms.draft(call, call.params | changes, standing, reviewer)
            if standing and approving
            else None
        )
        if isinstance(given, Problem):
            problem, given = problem or given, None
        if changes and not problem:
            problem = edits.edit(call, approval, changes, editor=reviewer, actor=actor.label)
        if problem:
            record_event(call, Kind.REVIEW_REFUSED, body | {"error": problem.as_json()}, actor=actor.label)
            return problem
        vote = voting.vote(
            approval, reviewer=reviewer, decision=decision, comment=comment, edited=bool(changes)
        )
        if given:
            _give_standing(given, vote, actor=actor.label)
        if is_question:
            questions.record_change(call, {"status": approval.status, "comment": comment}, actor=actor.label)
        else:
            follow_vote(call, approval, vote, origin)
    return call


def review_many(
    chosen: dict[UUID, str],
    *,
    reviewer: User,
    decision: Review.Decision,
    comment: str,
    fresh_mfa: bool = False,
) -> dict[UUID, Problem]:
    """Each vote is on its own, and binds the digest that is given for it. Returns those that were left out."""
    answers = {
        approval_id: review(
            approval_id=approval_id,
            reviewer=reviewer,
            decision=decision,
            digest=digest,
            origin=VoteOrigin("list"),
            comment=comment,
            fresh_mfa=fresh_mfa,
        )
        for approval_id, digest in chosen.items()
    }
    return {
        approval_id: answer
        for approval_id, answer in answers.items()
        if isinstance(answer, Problem) and not is_cast(approval_id, reviewer, decision, chosen[approval_id])
    }


def is_cast(approval_id: UUID, reviewer: User, decision: Review.Decision, digest: str) -> bool:
    """Whether they have cast this very vote, as when a button is pressed twice."""
    return Review.objects.filter(
        approval=approval_id, reviewer=reviewer, decision=decision, digest=digest, standing=None
    ).exists()


def _give_standing(standing: StandingApproval, vote: Review, *, actor: str) -> None:
    standing_terms.seal(standing, on_behalf_of=vote.on_behalf_of)
    standing.save()
    body: dict[str, Any] = {
        "standing_approval": str(standing.pk),
        "params": standing.fixed,
        "caps": standing.call.redactor(standing.caps),
    }
    body |= {"free": standing.free, "calls": standing.most_calls, "expires": standing.expires_at.isoformat()}
    record_event(standing.call, Kind.STANDING_GIVEN, body, actor=actor)


def _deny_if_void(today: config.Config, call: Call, *, actor: str) -> Problem | None:
    """The worker checks again too. Checking here tells the approver at once."""
    checked = recheck(today, call)
    if checked.problem is None:
        refresh_approvers(call, checked.action, checked.decision.reasons if checked.decision else ())
        return None
    end_unsent(call, Status.DENIED, checked.problem, actor=actor, body=checked.as_body())
    return votes.will_not_run(call)


def follow_vote(call: Call, approval: Approval, vote: Review, origin: VoteOrigin) -> None:
    """Records a vote, and moves its call on. The caller holds the call's lock."""
    reviewer, body = vote.reviewer, votes.event_body(approval, vote, origin.where)
    actor = Actor.person(reviewer).label
    if call.has_snapshot:
        body["preview"] = _preview_seen(call, vote, origin)
    if vote.decision == Review.Decision.APPROVE and reviewer == call.user and not vote.standing:
        session_history.note_confirmation(call)
    record_event(call, Kind.CALL_REVIEWED, body, actor=actor)
    if approval.status == Approval.Status.REJECTED:
        transition(call, Status.REJECTED, actor=actor, error=votes.rejection(vote).as_json())
    elif approval.status == Approval.Status.APPROVED:
        transition(call, Status.QUEUED, actor=actor)
        transaction.on_commit(partial(enqueue, call.id))
    elif vote.edited:
        notifications.notify_approvers(call)
        transaction.on_commit(lambda: previews.refresh(call), robust=True)


def _preview_seen(call: Call, vote: Review, origin: VoteOrigin) -> str:
    if not Preview.objects.filter(call=call).exclude(seal="").exists():
        return "none"
    if not origin.preview:
        return "not shown"
    return "shown before the edit" if vote.edited else "shown"


def cancel(
    *, call_id: UUID, actor: Actor, why: str = "This call was cancelled before it ran."
) -> Call | Problem:
    with transaction.atomic(), acting_as(actor):
        call = Call.objects.locked().get(pk=call_id)
        if call.status == Status.CANCELLED:
            return call
        if call.status not in CANCELLABLE:
            message = f"This call is {call.status}, so it can no longer be cancelled."
            return Problem(Code.NOT_CANCELLABLE, message, {"status": call.status})
        end_unsent(call, Status.CANCELLED, Problem(Code.CANCELLED, why), actor=actor.label)
    return call


def expire_overdue(calls: CallQuerySet) -> None:
    now = timezone.now()
    # Two queries, each on an index. Ordered, either may walk over every call.
    waiting = calls.filter(status__in=CANCELLABLE, approval__expires_at__lte=now).order_by()
    asking = calls.filter(question__status=Approval.Status.PENDING, question__expires_at__lte=now).order_by()
    for call_id in [*waiting.values_list("pk", flat=True), *asking.values_list("pk", flat=True)]:
        expire_now(call_id)


def is_overdue(call: Call) -> bool:
    """A call that has not started within `approval_ttl` never does."""
    allowed = timedelta(seconds=seconds(call.action.setting("approval_ttl")))
    until = call.approval.expires_at if call.approval else call.created_at + allowed
    return call.status in CANCELLABLE and until <= timezone.now()


def expire_now(call_id: UUID) -> None:
    """Ends the call or its question, if that is overdue."""
    with transaction.atomic(), acting_as(Actor("gateway")):
        call = Call.objects.locked().get(pk=call_id)
        if call.question and call.question.is_overdue:
            questions.close(call, Approval.Status.EXPIRED, actor="gateway")
        if is_overdue(call):
            is_undecided = call.status == Status.PENDING_APPROVAL
            why = "Nobody decided in time" if is_undecided else "It could not be started in time"
            problem = Problem(Code.EXPIRED, f"{why}, so this did not run. Ask again if needed.")
            end_unsent(call, Status.EXPIRED, problem, actor="gateway")
