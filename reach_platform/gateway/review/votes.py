"""What a vote on a call and a vote on a plan have in common."""

from typing import Any

from django.utils.translation import gettext as _

from approvals import voting
from approvals.models import Approval, Review
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Plan, Status


def behind(approval: Approval) -> Call | Plan:
    return Plan.objects.filter(approval=approval).first() or Call.objects.behind(approval.pk).get()


def objection(work: Call | Plan, approval: Approval, *, reviewer: User, digest: str) -> Problem | None:
    found = voting.objection_to(approval, reviewer=reviewer, digest=digest)
    if found is None:
        return None
    if found.stale and work.status == Status.DENIED:
        return will_not_run(work)
    return Problem(Code.STALE_APPROVAL if found.stale else Code.PERMISSION_DENIED, found.message)


def will_not_run(work: Call | Plan) -> Problem:
    if isinstance(work, Plan):  # the voter may not be one who may see that step
        return Problem(
            Code.STALE_APPROVAL, _("This plan will not go on, since a step can no longer be made.")
        )
    return Problem(Code.STALE_APPROVAL, _("This call will not run. %s") % work.error["message"])


def event_body(approval: Approval, vote: Review, where: str) -> dict[str, Any]:
    body = {
        "decision": vote.decision,
        "comment": vote.comment,
        "digest": approval.digest,
        "votes": approval.tally(),
        "cast_from": where,
    }
    if vote.on_behalf_of:
        body["on_behalf_of"] = vote.on_behalf_of.username
    if vote.standing:
        body["standing_approval"] = str(vote.standing)
    return body


def rejection(vote: Review) -> Problem:
    said = f" Their reason: {vote.comment}" if vote.comment else ""
    message = f"{vote.reviewer} denied this request. Tell the user, and do not ask again unchanged.{said}"
    return Problem(Code.REJECTED, message, {"by": vote.reviewer.username, "comment": vote.comment})
