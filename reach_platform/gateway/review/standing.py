"""Casting and withdrawing standing approvals. They are given along with a vote, in `decisions.review`."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from approvals import voting
from approvals.models import Review
from audit.actors import Actor, acting_as
from audit.models import Kind
from reach_platform.gateway import notifications
from reach_platform.gateway.models import CANCELLABLE, Call, StandingApproval, Status
from reach_platform.gateway.policy.reasons import AFTER_UNTRUSTED, Cause, Reason, reasons_of
from reach_platform.gateway.review import decisions, standing_terms
from reach_platform.gateway.review.digest import digest_matches, refresh_approvers, start_new_round
from reach_platform.gateway.state import record_event

_USER_CONFIRMS = Reason(
    Cause.BEYOND_STANDING, why="a standing approval does not vouch for this", confirm=True
)


def _follows_untrusted_text(call: Call) -> bool:
    return any(reason.cause in AFTER_UNTRUSTED for reason in reasons_of(call))


def vote(call: Call, *, only_if_enough: bool = False) -> None:
    """Casts those that cover a waiting call, and refreshes it. A request that was just rejected needs a person."""
    if not standing_terms.is_offered(call):
        return
    given = StandingApproval.objects.in_force().filter(
        action=call.action_id, requester=call.user_id, agent=call.agent_id
    )
    covering = [
        one
        for one in given.select_related("reviewer", "call").order_by("created_at")
        if standing_terms.covers(one, call)
    ]
    rejected = Call.objects.like(call).filter(status=Status.REJECTED)
    if not covering or rejected.filter(updated_at__gt=timezone.now() - timedelta(days=7)).exists():
        return
    if _follows_untrusted_text(call):
        covering = [one for one in covering if one.voter != call.user]  # their own would be the confirmation
    assert call.approval
    people = {one.voter for one in covering}
    if only_if_enough and _follows_untrusted_text(call):
        return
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
        if standing.voter not in voting.voters_left(approval, standing.reviewer):
            return
        # One statement checks and counts, so the cap holds when calls arrive together.
        if StandingApproval.objects.in_force().filter(pk=standing.pk).update(used=F("used") + 1):
            if _follows_untrusted_text(call):
                refresh_approvers(call, call.action, [_USER_CONFIRMS])
            review = voting.vote(
                approval,
                reviewer=standing.reviewer,
                decision=Review.Decision.APPROVE,
                comment="",
                standing=standing.pk,
                voter=standing.voter,
            )
            decisions.follow_vote(call, approval, review, decisions.VoteOrigin("standing approval"))


def withdraw(*given: StandingApproval, actor: Actor) -> None:
    """A call that still waits with one of their votes starts again from none."""
    with transaction.atomic(), acting_as(actor):
        votes = Review.objects.filter(standing__in=[one.pk for one in given], digest=F("approval__digest"))
        waiting = list(
            Call.objects.locked().filter(
                status=Status.PENDING_APPROVAL, approval__in=votes.values("approval")
            )
        )
        live = StandingApproval.objects.filter(withdrawn_at=None)
        ended = [one for one in given if live.filter(pk=one.pk).update(withdrawn_at=timezone.now())]
        for call in waiting:
            if ended and digest_matches(call, call.action):
                start_new_round(call, call.action)
                notifications.notify_approvers(call)
        for one in ended:
            record_event(
                one.call, Kind.STANDING_WITHDRAWN, {"standing_approval": str(one.pk)}, actor=actor.label
            )


def withdraw_lapsed(*, actor: Actor) -> None:
    """For good, so that none comes back when its person or their right to approve does."""
    waiting = Review.objects.filter(approval__call__status__in=CANCELLABLE).values("standing")
    live = StandingApproval.objects.filter(
        Q(pk__in=StandingApproval.objects.in_force()) | Q(pk__in=waiting), withdrawn_at=None
    ).select_related("reviewer", "on_behalf_of", "requester", "call__action__probe", "call__user")
    if lapsed := [one for one in live if standing_terms.has_lapsed(one)]:
        withdraw(*lapsed, actor=actor)
