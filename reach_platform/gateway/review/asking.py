"""Putting a call before people: the first time, and again when what they agreed to is no longer all there is."""

from typing import Any

from django.db import transaction

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.append import Entry
from reach_platform.gateway import notifications
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, StandingApproval, Status
from reach_platform.gateway.policy.approvers import ApprovalRequirements
from reach_platform.gateway.policy.reasons import as_stored, merged, reasons_of
from reach_platform.gateway.review import previews, standing_terms
from reach_platform.gateway.review.digest import approval_deadline, bind, refresh_approvers, start_new_round
from reach_platform.gateway.state import transition
from reach_platform.gateway.summaries import summary_of

LAPSED = Problem(Code.STALE_APPROVAL, "This lacks an approval that it now needs. Ask again.")


def ask_people(call: Call, requirements: ApprovalRequirements, *, actor: str) -> dict[str, Any]:
    """In a transaction. Gives the call an approval, and returns what its audit event says of that."""
    with acting_as(Actor(actor)):
        call.approval = approval = Approval.objects.create(
            digest=bind(call, call.action),
            summary=summary_of(call),
            asked_by=call.asked_by,
            requester=call.user,
            is_confirmation=requirements.is_confirmation,
            expires_at=approval_deadline(call.action),
        )
        requirements.address(approval, asked_at=call.created_at)
    return {
        "approval": str(approval.id),
        "digest": approval.digest,
        "expires": approval.expires_at.isoformat(),
    }


def ask_again_if_needed(call: Call, found: Assessment) -> bool:
    """For a queued call that has passed its checks. Fresh facts or a new rule can bring a reason that nobody saw.

    Raises Conflict.
    """
    assert found.decision
    reasons = merged(reasons_of(call), found.decision.reasons)
    if len(reasons) > len(call.holds):
        why = "there is a new reason to wait"
    elif not all(
        standing_terms.still_covers(one, call, [*found.decision.reasons]) for one in _standing_votes(call)
    ):
        why = "its standing approval no longer covers it"
    else:
        return False
    actor, body = found.request.actor, found.as_body() | {"reason": why, "round": call.round + 1}
    fields: dict[str, Any] = {
        "holds": as_stored(reasons),
        "context": found.as_context(),
        "facts": found.facts and found.facts.storable,
    }
    with transaction.atomic(), acting_as(Actor(actor)):
        current = Entry(claims=found.config.claims(None))
        if transition(
            call, Status.PENDING_APPROVAL, actor=actor, body=body, along=current, deadline=None, **fields
        ):
            _reopen(call, found)
            notifications.notify_approvers(call)
            transaction.on_commit(lambda: previews.refresh(call), robust=True)
    return True


def _reopen(call: Call, found: Assessment) -> None:
    if call.approval:
        call.approval.refresh_from_db()
        start_new_round(call, found.action, extend=True)
        refresh_approvers(call, found.action)
    else:
        assert found.requirements
        ask_people(call, found.requirements, actor=found.request.actor)
        call.save(update_fields=["approval", "binding"])


def _standing_votes(call: Call) -> list[StandingApproval]:
    if call.approval is None:
        return []
    votes = call.approval.reviews.filter(digest=call.approval.digest, standing__isnull=False)
    return list(StandingApproval.objects.filter(pk__in=votes.values("standing")))


def count_votes(call: Call, found: Assessment) -> Assessment:
    """Against today's approvers. Whatever could make a vote lapse from here on makes a new revision."""
    if found.problem:
        return found
    if call.approval is None:
        return found.passed("votes", "none needed")
    with transaction.atomic(), acting_as(Actor(found.request.actor)):
        approval = Call.objects.locked().get(pk=call.pk).approval
        assert approval
        if approval.digest != call.approval.digest:
            return found.denied(
                "votes", LAPSED
            )  # it has gone back for review since, which its commit finds out
        call.approval = approval
        refresh_approvers(call, found.action)
        return found.passed("votes", approval.tally()) if approval.is_met() else found.denied("votes", LAPSED)
