"""The circuit breaker. Only the target's faults count."""

import time
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from audit.actors import Actor
from audit.append import Entry
from audit.chain import record
from audit.models import Kind
from audit.sql import Statement, db_time
from probes.models import Probe
from reach_platform.gateway import notifications
from reach_platform.gateway.claims import Quota
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits.rate_limits import retry_later
from reach_platform.gateway.models import Alert, Call, ProbeHealth, RateUse

WINDOW = timedelta(minutes=1)
PAUSE = timedelta(seconds=30)
FEWEST_CALLS = 5
MOST_FAILING = 0.3

_IS_PAUSED = "SELECT 1 FROM gateway_probehealth WHERE probe_id = %s AND (tripped_by_hand OR trial_at > %s)"
_PAUSE_AGAIN = "UPDATE gateway_probehealth SET trial_at = %s WHERE probe_id = %s AND trial_at IS NOT NULL"
_IS_STOPPED = """SELECT 1 FROM gateway_probehealth JOIN probes_probe ON id = probe_id
    WHERE id = %s AND (tripped_by_hand OR state <> 'active')"""
# By probe. A success can open the breaker only by being the fifth call, so only a process that saw a fault counts then.
_last_fault: dict[int, datetime] = {}


def _row(probe: Probe) -> QuerySet[ProbeHealth]:
    return ProbeHealth.objects.filter(probe=probe)


def is_open(probe: Probe) -> bool:
    return probe.health.trial_at is not None


def refusal(probe: Probe) -> Problem:
    health = _row(probe).get()
    left = PAUSE if health.tripped_by_hand or not health.trial_at else health.trial_at - timezone.now()
    why = "was stopped by an administrator" if health.tripped_by_hand else "has been failing"
    return retry_later(Code.CIRCUIT_OPEN, f"{probe} {why}. Tell the user.", left.total_seconds())


def passing(probe: Probe) -> Entry:
    """What a request to this probe claims. Of all who come when an open breaker's pause is over, one is its trial."""
    if not is_open(probe):
        return Entry()  # opening it makes a new revision, which the request's `Current` claim notices
    now = timezone.now()
    paused = Quota(Statement(_IS_PAUSED, [probe.pk, db_time(now)]), lambda _: refusal(probe))
    return Entry(claims=(paused,), changes=(Statement(_PAUSE_AGAIN, [db_time(now + PAUSE), probe.pk]),))


def not_stopped(probe: Probe) -> Quota:
    """For a snapshot, which only a person's stop holds back."""
    return Quota(Statement(_IS_STOPPED, [probe.pk]), lambda _: refusal(probe))


def claim_trial(probe: Probe) -> bool:
    """For a health check that serves as the trial."""
    now = timezone.now()
    return bool(_row(probe).filter(trial_at__lte=now, tripped_by_hand=False).update(trial_at=now + PAUSE))


def end_trial(probe: Probe, *, failed: bool) -> None:
    if failed:
        _row(probe).filter(trial_at__isnull=False).update(trial_at=timezone.now() + PAUSE)
    else:
        _close(_row(probe).filter(tripped_by_hand=False), probe, actor="gateway")


def fact_use(probe: Probe, *, failed: bool = False) -> RateUse:
    """A fact's read is no call, so it is counted by one of these, and by another if it fails."""
    return RateUse(
        key=f"{'failed facts' if failed else 'facts'}:{probe.pk}", expires_at=time.time() + WINDOW.seconds
    )


def count(probe: Probe, *, failed: bool) -> None:
    """After a call or a fact that reached for its target has been stored with its outcome."""
    now = timezone.now()
    if is_open(probe):  # as it was when this call was let through, so this was the trial
        return end_trial(probe, failed=failed)
    if failed:
        _last_fault[probe.pk] = now
    elif _last_fault.get(probe.pk, now - WINDOW) <= now - WINDOW:
        return None
    since = max(now - WINDOW, _row(probe).get().closed_at)
    recent = Call.objects.filter(probe=probe, updated_at__gte=since, target_failed__isnull=False)
    seen = recent.aggregate(calls=Count("pk"), failed=Count("pk", filter=Q(target_failed=True)))
    facts = RateUse.objects.filter(expires_at__gte=(since + WINDOW).timestamp())
    for name in seen:
        seen[name] += facts.filter(key=fact_use(probe, failed=name == "failed").key).count()
    if seen["calls"] >= FEWEST_CALLS and seen["failed"] > MOST_FAILING * seen["calls"]:
        with transaction.atomic():
            if _row(probe).filter(trial_at=None).update(trial_at=now + PAUSE):
                record(Kind.BREAKER_OPENED, seen, actor="gateway", probe=probe.slug)
                said = f"The breaker of {probe} opened: {seen['failed']} of {seen['calls']} calls failed in a minute."
                notifications.raise_alert(Alert.Kind.BREAKER, probe, said)
    return None


def trip(probe: Probe, *, actor: Actor) -> None:
    """It stays open until someone resets it."""
    with transaction.atomic():
        _row(probe).update(trial_at=timezone.now(), tripped_by_hand=True)
        record(Kind.BREAKER_OPENED, {"by_hand": True}, actor=actor.label, probe=probe.slug)


def reset(probe: Probe, *, actor: Actor) -> None:
    _close(_row(probe), probe, actor=actor.label)


def _close(row: QuerySet[ProbeHealth], probe: Probe, *, actor: str) -> None:
    with transaction.atomic():
        if row.exclude(trial_at=None).update(trial_at=None, tripped_by_hand=False, closed_at=timezone.now()):
            probe.alerts.filter(kind=Alert.Kind.BREAKER).update(is_open=False)
            record(Kind.BREAKER_CLOSED, {}, actor=actor, probe=probe.slug)
