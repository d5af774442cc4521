"""The rules of a vote. The caller holds the lock on whatever the approval belongs to."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval, Review


@dataclass(frozen=True)
class Objection:
    message: str
    stale: bool = False  # as opposed to not being this person's to decide


def objection_to(approval: Approval, *, reviewer: Any, digest: str) -> Objection | None:
    if not approval.eligible().filter(pk=reviewer.pk).exists():
        if approval.is_confirmation:
            return Objection(_("Only the person who asked can confirm this request."))
        if reviewer.pk == approval.requester_id:
            return Objection(_("You cannot approve your own request."))
        return Objection(_("You are not an approver of this request."))
    if approval.status != Approval.Status.PENDING:
        return Objection(_("This request is already %s.") % approval.get_status_display().lower(), stale=True)
    if digest != approval.digest:
        return Objection(_("This request has changed since you opened it. Read it again."), stale=True)
    if approval.reviews.filter(reviewer=reviewer, digest=digest).exists():
        return Objection(_("You have already voted on this request."), stale=True)
    return None


def vote(approval: Approval, *, reviewer: Any, decision: Review.Decision, comment: str) -> None:
    """One denial decides. Approvals add up to the quorum."""
    approval.reviews.create(reviewer=reviewer, decision=decision, digest=approval.digest, comment=comment)
    if decision == Review.Decision.DENY:
        approval.close(Approval.Status.REJECTED)
    elif approval.is_met():
        approval.close(Approval.Status.APPROVED)
