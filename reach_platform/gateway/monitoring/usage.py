"""Who uses what. A day whose calls have all ended is added up once; other days are read from the calls."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet, Sum
from django.utils import timezone

from approvals.models import Approval, Review
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, Department, User
from reach_platform.gateway import locks
from reach_platform.gateway.models import UNFINISHED, Call, DayUsage, Status
from reach_platform.gateway.monitoring.latency import tokens_in

# For each way to group: the column of a call, the model that it points at, and that model's name.
GROUPINGS: dict[str, tuple[str, Any, str]] = {
    "agent": ("agent", Agent, "slug"),
    "user": ("user", User, "username"),
    "department": ("user__department", Department, "name"),
    "probe": ("probe", Probe, "slug"),
    "action": ("action", Action, "name"),
}
_FIGURES = ("calls", "writes", "denied", "approvals", "result_bytes", "approved", "seconds_waited")
_DAY = timedelta(days=1)
Figures = Counter[str]


@dataclass(frozen=True)
class Row:
    key: str | None
    figures: Figures

    def as_json(self) -> dict[str, Any]:
        counts = {name: self.figures[name] for name in ("calls", "writes", "denied", "approvals")}
        return {"key": self.key, **counts, "tokens": tokens_in(self.figures["result_bytes"])}

    @property
    def mean_wait(self) -> timedelta | None:
        approved = self.figures["approved"]
        return timedelta(seconds=self.figures["seconds_waited"] / approved) if approved else None


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _calls_on(day: date) -> QuerySet[Call]:
    return Call.objects.filter(
        created_at__gte=_start_of(day), created_at__lt=_start_of(day) + _DAY
    ).order_by()


def _figures(calls: QuerySet[Call], column: str) -> dict[tuple[int, Any], Figures]:
    """By probe and by `column`."""
    found: dict[tuple[int, Any], Figures] = defaultdict(Counter)
    for row in calls.values(*dict.fromkeys(["probe", column])).annotate(
        calls=Count("*"),
        writes=Count("pk", filter=Q(write=True)),
        denied=Count("pk", filter=Q(status__in=(Status.DENIED, Status.REJECTED))),
        approvals=Count("approval"),
        size=Sum("result_bytes", default=0),
    ):
        counts = {name: row[name] for name in _FIGURES[:4]}
        found[row["probe"], row[column]].update(counts, result_bytes=row["size"])
    approved = calls.filter(
        approval__status=Approval.Status.APPROVED, approval__reviews__decision=Review.Decision.APPROVE
    )
    votes = approved.values_list("pk", "probe", column, "created_at", "approval__reviews__created_at")
    last_votes = {pk: rest for pk, *rest in sorted(votes, key=lambda vote: vote[-1])}
    for probe, key, asked_at, voted_at in last_votes.values():
        found[probe, key].update(approved=1, seconds_waited=round((voted_at - asked_at).total_seconds()))
    return found


def _days_added_up() -> set[date]:
    return set(DayUsage.objects.filter(by="probe").values_list("day", flat=True).distinct())


def _open_days(since: datetime | None) -> Iterator[date]:
    """Those that have calls and are not added up."""
    done, after = _days_added_up(), since
    while True:
        while after and after.astimezone(UTC).date() in done:
            after = _start_of(after.astimezone(UTC).date() + _DAY)
        later = Call.objects.filter(created_at__gte=after) if after else Call.objects.all()
        if (first := later.aggregate(first=Min("created_at"))["first"]) is None:
            return
        if (day := first.astimezone(UTC).date()) not in done:
            yield day
        after = _start_of(day + _DAY)


def add_up_a_day() -> bool:
    """The oldest that can be. Returns whether there was one."""
    ended_before = (
        (timezone.now() - timedelta(minutes=10)).astimezone(UTC).date()
    )  # a call commits a little late
    for day in _open_days(None):
        if day < ended_before and not _calls_on(day).filter(status__in=UNFINISHED).exists():
            rows = [
                DayUsage(
                    day=day, by=by, key=key, probe_id=probe, **{name: figures[name] for name in _FIGURES}
                )
                for by, (column, _model, _name) in GROUPINGS.items()
                for (probe, key), figures in _figures(_calls_on(day), column).items()
            ]
            with transaction.atomic():
                locks.hold("usage")
                if day not in _days_added_up():
                    DayUsage.objects.bulk_create(rows, batch_size=1000)
            return True
    return False


class Usage:
    def __init__(self, since: datetime, probes: list[int] | None = None) -> None:
        """Without `probes`, of all of them."""
        first, scope = since.astimezone(UTC).date(), Q() if probes is None else Q(probe__in=probes)
        live = {*_open_days(since), *([first] if since > _start_of(first) else [])}
        self._live = {day: _calls_on(day).filter(scope, created_at__gte=since) for day in live}
        self._stored = DayUsage.objects.filter(scope, day__gte=first).exclude(day__in=live)

    def _sums(self, by: str, column: str) -> dict[Any, Figures]:
        sums = self._stored.filter(by=by).values_list(column).annotate(*(Sum(name) for name in _FIGURES))
        return defaultdict(
            Counter, {key: Counter(dict(zip(_FIGURES, rest, strict=True))) for key, *rest in sums}
        )

    def rows(self, by: str) -> list[Row]:
        """The busiest first. People with no department have the key None."""
        (column, model, name), found = GROUPINGS[by], self._sums(by, "key")
        for calls in self._live.values():
            for (_probe, key), figures in _figures(calls, column).items():
                found[key].update(figures)
        names = dict(model.objects.values_list("pk", name))
        rows = [
            Row(names.get(key), Counter({n: int(v) for n, v in figures.items()}))
            for key, figures in found.items()
        ]
        return sorted(rows, key=lambda row: (-row.figures["calls"], row.key or ""))

    def days(self) -> dict[date, Figures]:
        live = {day: sum(_figures(calls, "probe").values(), Counter()) for day, calls in self._live.items()}
        return self._sums("probe", "day") | live
