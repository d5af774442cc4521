"""What people do to a waiting call. Every door approves through `review`."""

from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import voting
from approvals.models import Approval, Review
from audit.actors import Actor, acting_as
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway import editing, notices, previews, questions
from reach_platform.gateway.binding import readdress, recheck
from reach_platform.gateway.dispatch import enqueue
from reach_platform.gateway.models import CANCELLABLE, Call, CallQuerySet, Status
from reach_platform.gateway.problems import Code, Problem
from reach_platform.gateway.transitions import move, note

LONGEST_COMMENT = 4000


def review(
    *,
    approval_id: UUID,
    reviewer: User,
    decision: Review.Decision,
    digest: str,
    comment: str = "",
    params: dict[str, Any] | None = None,
) -> Call | Problem:
    expire_overdue(Call.objects.behind(approval_id))
    actor = Actor.person(reviewer)
    with transaction.atomic(), acting_as(actor):
        call = Call.objects.locked().behind(approval_id).first()
        if call and call.question_id == approval_id:
            return questions.answer(
                call, reviewer=reviewer, decision=decision, digest=digest, comment=comment
            )
        if call is None or (approval := call.approval) is None:
            return Problem(Code.NOT_FOUND, "There is no such approval.")
        _readdress(call)
        body = {"decision": decision, "digest": digest, "comment": comment}
        if objection := voting.objection_to(approval, reviewer=reviewer, digest=digest):
            problem = Problem(
                Code.STALE_APPROVAL if objection.stale else Code.PERMISSION_DENIED, objection.message
            )
            note(call, Kind.REVIEW_REFUSED, body | {"error": problem.as_json()}, actor=actor.label)
            return problem

        # The worker checks again too. Checking here tells the approver at once.
        if decision == Review.Decision.APPROVE and (checked := recheck(call)).problem:
            approval.close(Approval.Status.CANCELLED)
            note(call, Kind.REVIEW_REFUSED, body, actor=actor.label)
            move(
                call,
                Status.DENIED,
                actor=actor.label,
                body=checked.as_body(),
                error=checked.problem.as_json(),
            )
            return Problem(Code.STALE_APPROVAL, _("This call will not run. %s") % checked.problem.message)

        changes = editing.changes_in(call, params or {}) if decision == Review.Decision.APPROVE else {}
        if changes and (refused := editing.edit(call, approval, changes, editor=reviewer, actor=actor.label)):
            note(call, Kind.REVIEW_REFUSED, body | {"error": refused.as_json()}, actor=actor.label)
            return refused
        body["digest"] = approval.digest
        voting.vote(approval, reviewer=reviewer, decision=decision, comment=comment)
        note(
            call,
            Kind.CALL_REVIEWED,
            body | {"votes": approval.tally()},
            actor=actor.label,
        )
        if approval.status == Approval.Status.REJECTED:
            said = f" Their reason: {comment}" if comment else ""
            message = f"{reviewer} denied this request. Tell the user, and do not ask again unchanged.{said}"
            rejection = Problem(Code.REJECTED, message, {"by": reviewer.username, "comment": comment})
            move(call, Status.REJECTED, actor=actor.label, error=rejection.as_json())
        elif approval.status == Approval.Status.APPROVED:
            move(call, Status.QUEUED, actor=actor.label)
            transaction.on_commit(partial(enqueue, call.id))
        elif changes:
            notices.tell_approvers(call)
            transaction.on_commit(partial(previews.retake, call), robust=True)
    return call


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
        if call.approval and call.approval.status == Approval.Status.PENDING:
            call.approval.close(Approval.Status.CANCELLED)
        move(call, Status.CANCELLED, actor=actor.label, error=Problem(Code.CANCELLED, why).as_json())
    return call


def expire_overdue(calls: CallQuerySet) -> None:
    questions.expire_overdue(calls)
    overdue = calls.filter(status=Status.PENDING_APPROVAL, approval__expires_at__lte=timezone.now())
    for call_id in list(overdue.values_list("pk", flat=True)):
        with transaction.atomic(), acting_as(Actor("gateway")):
            call = Call.objects.locked().get(pk=call_id)
            if call.status == Status.PENDING_APPROVAL and call.approval:
                call.approval.close(Approval.Status.EXPIRED)
                problem = Problem(
                    Code.EXPIRED, "Nobody decided in time, so this did not run. Ask again if needed."
                )
                move(call, Status.EXPIRED, actor="gateway", error=problem.as_json())


def readdress_waiting() -> None:
    """After a configuration change, so that each inbox follows today's approvers."""
    for call_id in list(Call.objects.filter(status=Status.PENDING_APPROVAL).values_list("pk", flat=True)):
        with transaction.atomic():
            _readdress(Call.objects.locked().get(pk=call_id))


def _readdress(call: Call) -> None:
    if call.status == Status.PENDING_APPROVAL:
        readdress(call, call.action, [])
