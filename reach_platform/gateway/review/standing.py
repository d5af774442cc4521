"""Casting and withdrawing standing approvals. They are given along with a vote, in `decisions.review`."""

from dataclasses import asdict
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from approvals import voting
from approvals.models import Review
from audit.actors import Actor, acting_as
from audit.models import Kind
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Call, StandingApproval, Status
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.review import decisions, previews, standing_terms
from reach_platform.gateway.review.digest import digest_matches, start_new_round
from reach_platform.gateway.state import record_event, transition


def vote(call: Call, *, only_if_enough: bool = False) -> None:
    """Casts those that cover a waiting call, and refreshes it. A request that was just rejected needs a person."""
    if not standing_terms.is_offered(call):
        return
    given = StandingApproval.objects.in_force().filter(
        action=call.action_id, requester=call.user_id, agent=call.agent_id
    )
    covering = [
        one
        for one in given.select_related("reviewer").order_by("created_at")
        if standing_terms.covers(one, call)
    ]
    rejected = Call.objects.with_fingerprint(call.fingerprint).filter(status=Status.REJECTED)
    if not covering or rejected.filter(updated_at__gt=timezone.now() - timedelta(days=7)).exists():
        return
    assert call.approval
    people = {one.reviewer for one in covering}
    if only_if_enough and any(
        sum(map(need.includes, people)) < need.quorum for need, _ in call.approval.progress()
    ):
        return
    for one in covering:
        _cast(one, call)
    call.refresh_from_db()


def _cast(standing: StandingApproval, asked: Call) -> None:
    with transaction.atomic(), acting_as(Actor.person(standing.reviewer)):
        call = Call.objects.locked().get(pk=asked.pk)
        approval = call.approval
        if not approval or call.params != asked.params or approval.is_overdue:
            return
        if voting.objection_to(approval, reviewer=standing.reviewer, digest=approval.digest):
            return
        # One statement checks and counts, so the cap holds when calls arrive together.
        if StandingApproval.objects.in_force().filter(pk=standing.pk).update(used=F("used") + 1):
            review = voting.vote(
                approval,
                reviewer=standing.reviewer,
                decision=Review.Decision.APPROVE,
                comment="",
                standing=standing.pk,
            )
            decisions.follow_vote(call, approval, review)


def reopen_if_uncovered(call: Call, decision: Decision, *, actor: str) -> bool:
    """For a queued call, whose lock the caller holds. Fresh facts can bring up a rule that nobody has seen."""
    votes = call.approval.reviews.filter(digest=call.approval.digest) if call.approval else ()
    given = StandingApproval.objects.filter(pk__in=[vote.standing for vote in votes if vote.standing])
    if all(standing_terms.still_covers(one, decision.holds) for one in given):
        return False
    start_new_round(call, decision.action, extend=True)
    notifications.notify_approvers(call)
    transition(
        call,
        Status.PENDING_APPROVAL,
        actor=actor,
        leaving=[Status.QUEUED],
        body=decision.as_body()
        | {"reason": "its standing approval no longer covers it", "round": call.round},
        holds=[asdict(hold) for hold in decision.holds] or call.holds,
        context=call.context and call.context | {"rules": decision.matched_rules},
        deadline=None,
    )
    transaction.on_commit(lambda: previews.refresh(call), robust=True)
    return True


def withdraw(standing: StandingApproval, *, actor: Actor) -> None:
    """A call that still waits with its vote starts again from none."""
    with transaction.atomic(), acting_as(actor):
        voted = Review.objects.filter(standing=standing.pk, digest=F("approval__digest")).values("approval")
        waiting = list(Call.objects.locked().filter(status=Status.PENDING_APPROVAL, approval__in=voted))
        if not StandingApproval.objects.filter(pk=standing.pk, withdrawn_at=None).update(
            withdrawn_at=timezone.now()
        ):
            return
        for call in (call for call in waiting if digest_matches(call, call.action)):
            start_new_round(call, call.action)
            notifications.notify_approvers(call)
        record_event(
            standing.call, Kind.STANDING_WITHDRAWN, {"standing_approval": str(standing.pk)}, actor=actor.label
        )
