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


def voters_for(approval: Approval, reviewer: Any) -> list[Any]:
    """The people whose vote this person could cast, themselves first."""
    may_stand_in = approval.takes_stand_ins and not (
        approval.is_confirmation or reviewer.pk in approval.barred
    )
    absent = stood_in_for(reviewer) if may_stand_in else []
    absent = [person for person in absent if person not in approval.barred]
    return sorted(
        approval.eligible().filter(pk__in=[reviewer.pk, *absent]), key=lambda voter: voter != reviewer
    )


def _vote_of(approval: Approval, person: Any) -> Review | None:
    """The one that they cast, or that was cast for them."""
    return approval.reviews.filter(
        Q(reviewer=person) | Q(on_behalf_of=person), digest=approval.digest
    ).first()


def voters_left(approval: Approval, reviewer: Any) -> list[Any]:
    return [voter for voter in voters_for(approval, reviewer) if not _vote_of(approval, voter)]


def voter_for(approval: Approval, reviewer: Any) -> Any:
    """Whose vote this person casts: one that is still needed, if there is such. They get only one."""
    voters = voters_left(approval, reviewer)
    if voters == [reviewer]:
        return reviewer
    unmet = [need for need, votes in approval.progress() if votes < need.quorum]
    return max(voters, key=lambda voter: sum(approval.takes(need, voter) for need in unmet), default=None)


def objection_to(approval: Approval, *, reviewer: Any, digest: str) -> Objection | None:
    if not (voters := voters_for(approval, reviewer)):
        if approval.is_confirmation:
            return Objection(_("Only the person who asked can confirm this request."))
        if reviewer.pk in approval.barred:
            return Objection(_("You cannot approve your own request."))
        return Objection(_("You are not an approver of this request."))
    if approval.status != Approval.Status.PENDING:
        return Objection(_("This request is already %s.") % approval.get_status_display().lower(), stale=True)
    if digest != approval.digest:
        return Objection(_("This request has changed since you opened it. Read it again."), stale=True)
    if earlier := _vote_of(approval, reviewer):
        return Objection(_who_voted(earlier, reviewer), stale=True)
    if not voters_left(approval, reviewer):
        message = _("The vote of %s, for whom you stand in, has already been cast.")
        return Objection(message % voters[0].label, stale=True)
    return None


def _who_voted(earlier: Review, person: Any) -> str:
    if earlier.reviewer != person:
        return _("%s has already voted on this request, as your stand-in.") % earlier.reviewer.label
    if earlier.standing:
        return _("Your standing approval has already voted on this request.")
    return _("You have already voted on this request.")


def vote(
    approval: Approval,
    *,
    reviewer: Any,
    decision: Review.Decision,
    comment: str,
    standing: UUID | None = None,
    voter: Any = None,
    edited: bool = False,
) -> Review:
    """One denial decides. Approvals add up to the quorum."""
    voter = voter or voter_for(approval, reviewer)
    review = approval.reviews.create(
        reviewer=reviewer,
        on_behalf_of=None if voter == reviewer else voter,
        standing=standing,
        decision=decision,
        digest=approval.digest,
        comment=comment,
        edited=edited,
    )
    if decision == Review.Decision.DENY:
        approval.close(Approval.Status.REJECTED)
    elif approval.is_met():
        approval.close(Approval.Status.APPROVED)
    return review
