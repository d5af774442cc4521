"""Putting a request that has waited too long before more people."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.models import Kind
from reach_platform.gateway import notifications, plan_state
from reach_platform.gateway.models import Call, Plan, Status
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import reasons_of
from reach_platform.gateway.review import absences, plan_terms
from reach_platform.gateway.review.digest import refresh_approvers
from reach_platform.gateway.state import record_event

_MOST_AT_ONCE = 200


def escalate_due() -> None:
    absences.tell_new_stand_ins()
    due = Approval.objects.filter(escalates_at__lte=timezone.now())
    due.exclude(status=Approval.Status.PENDING).update(escalates_at=None)
    for approval_id in list(due.values_list("pk", flat=True)[:_MOST_AT_ONCE]):
        with transaction.atomic(), acting_as(Actor("gateway")):
            plan = Plan.objects.locked().filter(approval=approval_id).first()
            work = plan or Call.objects.locked().get(approval=approval_id)
            approval = work.approval
            if approval and approval.escalates_at and approval.escalates_at <= timezone.now():
                _escalate(work, approval, waited=approval.escalates_at - work.created_at)


def _escalate(work: Call | Plan, approval: Approval, *, waited: timedelta) -> None:
    approval.escalates_at = None
    Approval.objects.filter(pk=approval.pk).update(escalates_at=None)
    if work.status != Status.PENDING_APPROVAL:
        return
    until_then = waited - timedelta(microseconds=1)
    if isinstance(work, Plan):
        earlier = plan_terms.requirements(work, until_then)
        plan_terms.refresh_approvers(work)
        plan_state.record_event(work, Kind.PLAN_ESCALATED, {"votes": approval.tally()})
    else:
        earlier = requirements_for(work.action, work.user, reasons_of(work), waited=until_then)
        refresh_approvers(work, work.action)
        record_event(work, Kind.CALL_ESCALATED, {"votes": approval.tally()}, actor="gateway")
    added = approval.eligible()
    for need in earlier.needs:
        added = added.exclude(pk__in=need.people(barring=[]).values("pk"))
    notifications.notify_escalated(work, added[: notifications.MOST_RECIPIENTS])
