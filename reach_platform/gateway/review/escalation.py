"""Putting a request that has waited too long before more people."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.models import Kind
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import reasons_of
from reach_platform.gateway.review import absences
from reach_platform.gateway.review.digest import refresh_approvers
from reach_platform.gateway.state import record_event

_MOST_AT_ONCE = 200


def escalate_due() -> None:
    absences.tell_new_stand_ins()
    due = Approval.objects.filter(escalates_at__lte=timezone.now())
    due.exclude(status=Approval.Status.PENDING).update(escalates_at=None)
    for approval_id in list(due.values_list("pk", flat=True)[:_MOST_AT_ONCE]):
        with transaction.atomic(), acting_as(Actor("gateway")):
            call = Call.objects.locked().get(approval=approval_id)
            approval = call.approval
            if approval and approval.escalates_at and approval.escalates_at <= timezone.now():
                _escalate(call, approval, waited=approval.escalates_at - call.created_at)


def _escalate(call: Call, approval: Approval, *, waited: timedelta) -> None:
    approval.escalates_at = None
    Approval.objects.filter(pk=approval.pk).update(escalates_at=None)
    if call.status != Status.PENDING_APPROVAL:
        return
    earlier = requirements_for(
        call.action, call.user, reasons_of(call), waited=waited - timedelta(microseconds=1)
    )
    refresh_approvers(call, call.action)
    added = approval.eligible()
    for need in earlier.needs:
        added = added.exclude(pk__in=need.people(barring=[]).values("pk"))
    notifications.notify_escalated(call, added[: notifications.MOST_RECIPIENTS])
    record_event(call, Kind.CALL_ESCALATED, {"votes": approval.tally()}, actor="gateway")
