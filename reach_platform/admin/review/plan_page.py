"""A plan's one page: where it is decided, followed and cancelled."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse

from approvals import voting
from approvals.models import Approval
from audit import timeline
from audit.models import Event
from audit.reading import in_order
from audit.timeline import shown
from reach_platform.accounts import mfa
from reach_platform.admin.base.record_admin import RecordAdmin, person, url_of
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.review import inbox
from reach_platform.admin.review.plan_steps import StepRows
from reach_platform.admin.review.review_form import consequence_for
from reach_platform.admin.review.votes import tally_of
from reach_platform.admin.sign_in.mfa import check_address
from reach_platform.gateway.models import Plan, PlanStatus, Status
from reach_platform.gateway.review import plan_decisions
from reach_platform.gateway.summaries import plan_summary


def plan_page(admin: RecordAdmin, request: HttpRequest, plan_id: UUID) -> HttpResponse:
    plans, user = Plan.objects.filter(pk=plan_id), person(request)
    plan_decisions.expire_overdue(plans)
    plan = plans.select_related("approval", "agent", "user", "asked_by").get()
    is_involved, is_pending = (
        user == plan.user or user.sees_everything,
        plan.status == PlanStatus.PENDING_APPROVAL,
    )
    steps = StepRows(plan, user, deciding=is_pending)
    writes = [call for call in steps.calls.values() if call.write and call.status == Status.SUCCEEDED]
    is_undo, may_act = bool(plan.all_steps[0].undoes_id), user == plan.user or user.is_superuser
    events = (
        in_order(Event.objects.filter(call_id=str(plan.pk)))
        if user.sees_everything and not is_pending
        else []
    )
    return admin.page(
        request,
        "plan",
        plan.approval if admin.model is Approval else plan,
        title=plan_summary(plan),
        plan=plan,
        rows=steps.all(),
        is_undo=is_undo,
        done=len(writes),
        planned=len(plan.live_steps),
        reason=shown(plan.redactor(plan.reason)),
        utterance=shown(plan.redactor(plan.utterance)),
        error=plan.error
        and is_involved
        and shown(error_text(plan.error["code"], plan.redactor(plan.error["message"]))),
        steps=[timeline.tell(event, private=True) for event in events],
        may_cancel=may_act and not (plan.has_ended or plan.error),
        may_undo=may_act and plan.has_ended and any(call.undoable for call in writes),
        **_ballot(request, plan, plan.approval) if plan.approval else {},
    )


def _ballot(request: HttpRequest, plan: Plan, approval: Approval) -> dict[str, Any]:
    user = person(request)
    objection = voting.objection_to(approval, reviewer=user, digest=approval.digest)
    found = tally_of(approval, plan) | {"approval": approval, "objection": objection}
    if objection:
        return found
    voter = voting.voter_for(approval, user)
    return found | {
        "voter": voter if voter != user else None,
        "confirming": approval.is_for_confirming_by(user),
        "consequence": consequence_for(approval, user),
        "comment": request.POST.get("comment", ""),
        "onward": inbox.onward_query(request.GET) if request.GET.get("next") else "",
        "mfa_check": plan_decisions.wants_fresh_mfa(plan)
        and not mfa.is_fresh(request)
        and check_address(url_of(approval)),
    }
