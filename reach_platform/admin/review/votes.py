"""The votes on a request, in the same words on its page, in the list of calls and in an export."""

from django.utils.translation import gettext as _

from approvals.models import Approval, Review
from reach_platform.gateway.models import Call, Status

PREFETCHED = ("approval__reviews__reviewer__groups", "approval__reviews__on_behalf_of__groups")


def is_open(approval: Approval, call: Call) -> bool:
    """Until then a vote can lapse. Afterwards, one that counted stays counted."""
    return approval.status == Approval.Status.PENDING or call.status == Status.QUEUED


def qualifiers(vote: Review, approval: Approval, call: Call) -> list[str]:
    """All that sets it apart from a person's own vote on the call as it was asked and run."""
    found = []
    if vote.on_behalf_of:
        found.append(_("standing in for %s") % vote.on_behalf_of.username)
    if vote.standing:
        found.append(_("by a standing approval"))
    if vote.edited:
        found.append(_("with an edit"))
    has_lapsed = not approval.counts(vote) if is_open(approval, call) else vote.lapsed
    if vote.digest != approval.digest:
        found.append(_("an earlier version; no longer counts"))
    elif has_lapsed:
        found.append(_("may no longer decide; no longer counts"))
    elif call.status == Status.DENIED:
        found.append(_("the call was then voided, and did not run"))
    return found


def voters_of(call: Call) -> str:
    """To read it for many calls, prefetch `PREFETCHED`."""
    if call.approval is None:
        return ""
    named = []
    for vote in call.approval.reviews.all():
        notes = [_("denied")] if vote.decision == Review.Decision.DENY else []
        notes += qualifiers(vote, call.approval, call)
        named.append(vote.reviewer.username + (f" ({', '.join(notes)})" if notes else ""))
    return ", ".join(named)
