"""The requests that wait for a person, as rows. A page of calls takes a fixed number of queries."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.timeline import shown
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.models import Call, ChangeRequest, Plan, PlanStep, Preview, Status
from reach_platform.gateway.review.twins import LIVE, twins_known_to
from reach_platform.gateway.review.undo_values import hide_undo_values
from reach_platform.gateway.summaries import plan_summary, summary_of
from reach_platform.gateway.undo import availability


@dataclass(frozen=True)
class Row:
    approval: Approval
    work: Call | Plan | ChangeRequest
    summary: str
    risks: list[str]
    has_held_values: bool
    undoable: bool
    data_changed: bool
    lacks_preview: bool = False
    was_rejected: bool = False
    has_twin: bool = False
    is_question: bool = False

    @property
    def reason(self) -> str:
        if isinstance(self.work, ChangeRequest):
            return ""
        return shown(
            self.work.reason if isinstance(self.work, Call) else self.work.redactor(self.work.reason)
        )


def _plan_row(approval: Approval, plan: Plan) -> Row:
    steps = plan.live_steps
    return Row(
        approval,
        plan,
        plan_summary(plan),
        risks=list(dict.fromkeys(risk for step in steps for risk in step.action.risks)),
        has_held_values=any(step.held_for for step in steps),
        undoable=all(step.undo_terms for step in steps if step.action.is_write),
        data_changed=any((step.preview or {}).get("changes") for step in steps),
    )


def _summary(call: Call, *, is_question: bool) -> str:
    if is_question:
        return f"{_('A question for you')}: {shown(call.redactor(call.params).get('text', ''))[:200]}"
    return summary_of(call)


def _naming(approvals: QuerySet[Approval], actions: Any) -> QuerySet[Approval]:
    in_plans = PlanStep.objects.filter(plan__approval__in=approvals, action__in=actions).values("plan")
    return approvals.filter(Q(call__action__in=actions) | Q(plan__in=in_plans))


def waiting_for(user: User, *, search: str = "", action: str = "", risk: str = "") -> QuerySet[Approval]:
    """The most urgent first."""
    waiting: QuerySet[Approval] = Approval.objects.awaiting(user)
    for word in search.split()[:5]:
        columns = ("summary", "requester__username", "requester__display_name", "call__action_name")
        waiting = waiting.filter(Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR))
    if action:
        waiting = _naming(waiting, Action.objects.filter(name=action))
    if risk:
        waiting = _naming(waiting, [one for one in actions_in(waiting) if risk in one.risks])
    return waiting.order_by("expires_at", "id")


def actions_in(approvals: QuerySet[Approval]) -> QuerySet[Action]:
    of_calls = Q(pk__in=approvals.order_by().values("call__action"))
    of_plans = Q(pk__in=PlanStep.objects.filter(plan__approval__in=approvals.order_by()).values("action"))
    return Action.objects.filter(of_calls | of_plans).select_related("probe")


def rows_of(approvals: QuerySet[Approval], user: User) -> list[Row]:
    found = list(approvals.prefetch_related("reviews__reviewer__groups", "reviews__on_behalf_of__groups"))
    behind = Call.objects.filter(Q(approval__in=found) | Q(question__in=found)).order_by()
    calls = list(
        behind.select_related("agent", "user")
        .prefetch_related("action__probe")
        .defer("result", "facts", "context")
    )
    by_approval = {
        approval_id: call for call in calls for approval_id in (call.approval_id, call.question_id)
    }
    twins = twins_known_to(user, calls)
    previews = dict(Preview.objects.filter(call__in=calls).exclude(seal="").values_list("call", "changes"))
    plans = Plan.objects.filter(approval__in=found).select_related("agent", "user")
    rows, by_plan = [], {plan.approval_id: plan for plan in plans}
    changes = {one.approval_id: one for one in ChangeRequest.objects.filter(approval__in=found).defer("rows")}
    for approval in found:
        if change := changes.get(approval.pk):
            summary = f"{_('A change of configuration')}: {shown(approval.summary)}"
            rows.append(
                Row(approval, change, summary, [], has_held_values=False, undoable=False, data_changed=False)
            )
            continue
        if plan := by_plan.get(approval.pk):
            rows.append(_plan_row(approval, plan))
            continue
        call = by_approval[approval.pk]
        hide_undo_values(user, call)
        others = {twin.status for twin in twins.get(call.pk, ())}
        is_question = call.question_id == approval.pk
        row = Row(
            approval,
            call,
            _summary(call, is_question=is_question),
            risks=call.action.risks,
            has_held_values=bool(call.held_for),
            undoable=not is_question and availability.blocker_of(call) is None,
            data_changed=bool(previews.get(call.pk)),
            lacks_preview=call.has_snapshot and call.pk not in previews,
            was_rejected=Status.REJECTED in others,
            has_twin=call.write and not others.isdisjoint(LIVE),
            is_question=is_question,
        )
        rows.append(row)
    return rows
