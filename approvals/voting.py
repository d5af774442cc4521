"""The rules of a vote. The caller holds the lock on whatever the approval belongs to."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.translation import gettext as _

from approvals.models import Approval, Review, stood_in_for


@dataclass(frozen=True)
class Objection:
    message: str
    stale: bool = False  # as opposed to not being this person's to decide


def seats_of(approval: Approval, reviewer: Any) -> list[Any]:
    """The people whose vote this person could cast, themselves first."""
    absent = [] if approval.is_confirmation or reviewer.pk in approval.barred else stood_in_for(reviewer)
    return sorted(
        approval.eligible().filter(pk__in=[reviewer.pk, *absent]), key=lambda seat: seat != reviewer
    )


def _has_voted(approval: Approval, person: Any) -> bool:
    return approval.reviews.filter(
        Q(reviewer=person) | Q(on_behalf_of=person), digest=approval.digest
    ).exists()


def seat_of(approval: Approval, reviewer: Any) -> Any:
    """Whose vote this person casts: one that is still needed, if there is such. They get only one."""
    seats = seats_of(approval, reviewer)
    if seats == [reviewer]:
        return reviewer
    free = [seat for seat in seats if not _has_voted(approval, seat)]
    unmet = [need for need, votes in approval.progress() if votes < need.quorum]
    return max(free, key=lambda seat: sum(need.includes(seat) for need in unmet), default=None)


def objection_to(approval: Approval, *, reviewer: Any, digest: str) -> Objection | None:
    if not (seats := seats_of(approval, reviewer)):
        if approval.is_confirmation:
            return Objection(_("Only the person who asked can confirm this request."))
        if reviewer.pk in approval.barred:
            return Objection(_("You cannot approve your own request."))
        return Objection(_("You are not an approver of this request."))
    if approval.status != Approval.Status.PENDING:
        return Objection(_("This request is already %s.") % approval.get_status_display().lower(), stale=True)
    if digest != approval.digest:
        return Objection(_("This request has changed since you opened it. Read it again."), stale=True)
    if _has_voted(approval, reviewer) or all(_has_voted(approval, seat) for seat in seats):
        return Objection(_("You have already voted on this request."), stale=True)
    return None


def vote(
    approval: Approval,
    *,
    reviewer: Any,
    decision: Review.Decision,
    comment: str,
    standing: UUID | None = None,
) -> Review:
    """One denial decides. Approvals add up to the quorum."""
    seat = seat_of(approval, reviewer)
    review = approval.reviews.create(
        reviewer=reviewer,
        on_behalf_of=None if seat == reviewer else seat,
        standing=standing,
        decision=decision,
        digest=approval.digest,
        comment=comment,
    )
    if decision == Review.Decision.DENY:
        approval.close(Approval.Status.REJECTED)
    elif approval.is_met():
        approval.close(Approval.Status.APPROVED)
    return review
