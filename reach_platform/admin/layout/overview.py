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
from probes.models import Action, Probe
from reach_platform.accounts.models import Key, User
from reach_platform.gateway.models import Alert, Call, Policy, ProbeHealth, RuleHit, Status

_HOUR = timedelta(hours=1)
_IN_USE = 100  # calls


@dataclass(frozen=True)
class Chart:
    title: str
    headline: int
    bars: list[tuple[datetime, int]]

    @property
    def highest(self) -> int:
        return max(value for _start, value in self.bars)


def first_steps() -> list[dict[str, Any]]:
    """Empty once they are all done, or the installation is plainly in use."""
    steps = [
        (
            _("Connect a system"),
            "probes_probe_connect",
            Action.objects.filter(probe__state=Probe.State.ACTIVE, probe__agents__isnull=False),
        ),
        (
            _("Add the people who ask and approve"),
            "accounts_user_changelist",
            User.objects.filter(is_active=True)[1:],
        ),
        (_("Give an agent its key"), "accounts_key_add", Key.objects.filter(pilot=False)),
        (_("Write a rule"), "gateway_policy_rule", Policy.objects.filter(is_active=True)),
    ]
    found = [
        {"label": label, "link": reverse(f"admin:{page}"), "done": rows.exists()}
        for label, page, rows in steps
    ]
    return [] if all(step["done"] for step in found) or Call.objects.order_by()[_IN_USE:].exists() else found


def writes() -> dict[str, int] | None:
    """Of the last 24 hours: how many there were, and how many ran or were denied without a person."""
    hours = _hours().values()
    total = sum(found["writes"] for found in hours)
    return {"total": total, "automatic": total - sum(found["reviewed"] for found in hours)} if total else None


def denying_rules() -> list[dict[str, Any]]:
    denials = RuleHit.objects.filter(at__gt=timezone.now() - timedelta(days=7), then="deny", watch=False)
    return [
        dict(row)
        for row in denials.values("policy", "rule").annotate(count=Count("pk")).order_by("-count")[:5]
    ]


def attention() -> list[dict[str, Any]]:
    waiting = Approval.objects.filter(status=Approval.Status.PENDING, expires_at__gt=timezone.now())
    falling = Alert.objects.filter(kind=Alert.Kind.SCORE, is_open=True)
    tripped = ProbeHealth.objects.filter(trial_at__isnull=False, probe__state="active")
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
        writes=Count("pk", filter=Q(write=True)),
        reviewed=Count(
            "pk", filter=Q(write=True) & (Q(approval__isnull=False) | Q(plan__approval__isnull=False))
        ),
        sent=Count("duration_ms"),
        latency=Avg("duration_ms", default=0.0),
    )


@lru_cache(maxsize=64)
def _past_hour(start: datetime, as_of: datetime) -> dict[str, Any]:
    return _hour(start)


def _hours() -> dict[datetime, dict[str, Any]]:
    """By the hour, over a day. Past hours are counted again only once an hour."""
    latest = timezone.now().replace(minute=0, second=0, microsecond=0)
    hours = {start: _past_hour(start, latest) for start in (latest - n * _HOUR for n in range(23, 0, -1))}
    return hours | {latest: _hour(latest)}


def charts() -> list[Chart]:
    hours = _hours()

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
