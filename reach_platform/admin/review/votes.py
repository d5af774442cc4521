"""The votes on a request, in the same words on its page, in the list of calls and in an export."""

from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval, Review
from audit.timeline import shown
from reach_platform.gateway.models import Call, Plan, Status

PREFETCHED = (
    "approval__reviews__reviewer__groups",
    "approval__reviews__on_behalf_of__groups",
    "plan__approval__reviews__reviewer",
)


def is_open(approval: Approval, call: Call | Plan) -> bool:
    """Until then a vote can lapse. Afterwards, one that counted stays counted."""
    return approval.status == Approval.Status.PENDING or call.status == Status.QUEUED


def qualifiers(vote: Review, approval: Approval, call: Call | Plan) -> list[str]:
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
    elif isinstance(call, Call) and call.status == Status.DENIED:
        found.append(_("the call was then voided, and did not run"))
    return found


def tally_of(approval: Approval, work: Call | Plan) -> dict[str, Any]:
    """For a page."""
    reviews = [
        (vote, shown(vote.comment), qualifiers(vote, approval, work))
        for vote in approval.reviews.select_related("reviewer", "on_behalf_of")
    ]
    passed = approval.status == Approval.Status.APPROVED and not is_open(approval, work)
    progress = [(need, max(votes, need.quorum * passed)) for need, votes in approval.progress()]
    return {"reviews": reviews, "progress": progress}


def _plan_voters(call: Call) -> str:
    """Those of the last round before the call was made."""
    approval = call.plan and call.plan.approval
    cast = [vote for vote in approval.reviews.all() if vote.created_at < call.created_at] if approval else []
    agreeing = [vote for vote in cast if vote.decision == Review.Decision.APPROVE]
    return ", ".join(vote.reviewer.username for vote in agreeing if vote.digest == agreeing[-1].digest)


def voters_of(call: Call) -> str:
    """To read it for many calls, prefetch `PREFETCHED`."""
    if call.approval is None:
        return _plan_voters(call)
    named = []
    for vote in call.approval.reviews.all():
        notes = [_("denied")] if vote.decision == Review.Decision.DENY else []
        notes += qualifiers(vote, call.approval, call)
        named.append(vote.reviewer.username + (f" ({', '.join(notes)})" if notes else ""))
    return ", ".join(named)
