"""How people decide each action: how long they take, and how often they deny or edit."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Max, Q

from approvals.models import Approval
from reach_platform.gateway.models import Call

FEWEST_FOR_ADVICE = 20


@dataclass
class ActionReport:
    waits: list[timedelta] = field(default_factory=list)  # of those that people decided, shortest first
    denied: int = 0
    edited: int = 0
    expired: int = 0

    def wait(self, share: float) -> timedelta | None:
        return self.waits[min(int(len(self.waits) * share), len(self.waits) - 1)] if self.waits else None

    @property
    def is_always_approved(self) -> bool:
        return len(self.waits) >= FEWEST_FOR_ADVICE and not (self.denied or self.edited)


def by_action(since: datetime) -> dict[int, ActionReport]:
    """Calls that standing approvals decided are left out, since nobody looked at them."""
    ended = (Approval.Status.APPROVED, Approval.Status.REJECTED, Approval.Status.EXPIRED)
    rows = (
        Call.objects.filter(created_at__gte=since, approval__status__in=ended)
        .order_by()
        .values_list("pk", "action", "approval__status", "edited_by", "created_at")
        .annotate(decided=Max("approval__reviews__created_at", filter=Q(approval__reviews__standing=None)))
    )
    reports: defaultdict[int, ActionReport] = defaultdict(ActionReport)
    for _, action, status, edited_by, asked, decided in rows:
        if status == Approval.Status.EXPIRED:
            reports[action].expired += 1
        elif decided:
            report = reports[action]
            report.waits.append(decided - asked)
            report.denied += status == Approval.Status.REJECTED
            report.edited += bool(edited_by)
    for report in reports.values():
        report.waits.sort()
    return reports
