"""The figures on the home page of administrators and auditors."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from django.db.models import Avg, Count, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.models import Approval
from reach_platform.gateway.models import Alert, Call, Standing, Status

_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Chart:
    title: str
    headline: int
    bars: list[tuple[datetime, int]]

    @property
    def highest(self) -> int:
        return max(value for _start, value in self.bars)


def attention() -> list[dict[str, Any]]:
    waiting = Approval.objects.filter(status=Approval.Status.PENDING, expires_at__gt=timezone.now())
    falling = Alert.objects.filter(kind=Alert.Kind.SCORE, is_open=True)
    tripped = Standing.objects.filter(trial_at__isnull=False, probe__state="active")
    counted: list[Any] = [
        (_("Waiting approvals"), waiting, "approvals_approval", "?status__exact=pending"),
        (
            _("Unknown outcomes"),
            Call.objects.filter(status=Status.UNKNOWN),
            "gateway_call",
            "?status__exact=unknown",
        ),
        (_("Open breakers"), tripped, "probes_probe", ""),
        (_("Falling scores"), falling, "gateway_alert", "?is_open__exact=1&kind__exact=score_drop"),
    ]
    return [
        {"label": label, "count": rows.count(), "link": reverse(f"admin:{page}_changelist") + query}
        for label, rows, page, query in counted
    ]


def _hour(start: datetime) -> dict[str, Any]:
    return Call.objects.filter(created_at__gte=start, created_at__lt=start + _HOUR).aggregate(
        calls=Count("pk"),
        denials=Count("pk", filter=Q(status__in=(Status.DENIED, Status.REJECTED))),
        sent=Count("duration_ms"),
        latency=Avg("duration_ms", default=0.0),
    )


@lru_cache(maxsize=64)
def _past_hour(start: datetime, as_of: datetime) -> dict[str, Any]:
    return _hour(start)


def charts() -> list[Chart]:
    """By the hour, over a day. Past hours are counted again only once an hour."""
    latest = timezone.now().replace(minute=0, second=0, microsecond=0)
    hours = {start: _past_hour(start, latest) for start in (latest - n * _HOUR for n in range(23, 0, -1))}
    hours[latest] = _hour(latest)

    def chart(title: str, figure: str, headline: float | None = None) -> Chart:
        bars = [(start, round(found[figure])) for start, found in hours.items()]
        return Chart(
            title, round(sum(value for _start, value in bars) if headline is None else headline), bars
        )

    sent = sum(found["sent"] for found in hours.values())
    mean = sum(found["sent"] * found["latency"] for found in hours.values()) / max(sent, 1)
    return [
        chart(_("Calls"), "calls"),
        chart(_("Denials"), "denials"),
        chart(_("Mean latency, ms"), "latency", mean),
    ]
