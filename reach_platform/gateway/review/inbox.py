"""The requests that wait for a person, as rows. A page of them takes a fixed number of queries."""

from dataclasses import dataclass

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.timeline import shown
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.models import Call, Preview, Status
from reach_platform.gateway.review.twins import LIVE, twins_known_to
from reach_platform.gateway.review.undo_values import hide_undo_values
from reach_platform.gateway.summaries import summary_of
from reach_platform.gateway.undo import availability


@dataclass(frozen=True)
class Row:
    approval: Approval
    call: Call
    was_rejected: bool
    has_twin: bool
    data_changed: bool
    lacks_preview: bool

    @property
    def is_question(self) -> bool:
        return self.call.question_id == self.approval.pk

    @property
    def summary(self) -> str:
        if self.is_question:
            return f"{_('A question for you')}: {shown(self.call.redactor(self.call.params).get('text', ''))[:200]}"
        return summary_of(self.call)

    @property
    def reason(self) -> str:
        return shown(self.call.reason)

    @property
    def undoable(self) -> bool:
        return not self.is_question and availability.blocker_of(self.call) is None


def waiting_for(user: User, *, search: str = "", action: str = "", risk: str = "") -> QuerySet[Approval]:
    """The most urgent first."""
    waiting = Approval.objects.awaiting(user)
    for word in search.split()[:5]:
        columns = ("summary", "requester__username", "requester__display_name", "call__action_name")
        waiting = waiting.filter(Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR))
    if action:
        waiting = waiting.filter(call__action_name=action)
    if risk:
        waiting = waiting.filter(call__action__in=[one for one in actions_in(waiting) if risk in one.risks])
    return waiting.order_by("expires_at", "id")


def actions_in(approvals: QuerySet[Approval]) -> QuerySet[Action]:
    return Action.objects.filter(pk__in=approvals.order_by().values("call__action")).select_related("probe")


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
    rows = []
    for approval in found:
        call = by_approval[approval.pk]
        hide_undo_values(user, call)
        others = {twin.status for twin in twins.get(call.pk, ())}
        live = call.write and not others.isdisjoint(LIVE)
        unseen = call.has_preview and call.pk not in previews
        rows.append(Row(approval, call, Status.REJECTED in others, live, bool(previews.get(call.pk)), unseen))
    return rows
