"""Whether there is room for a permitted call now: rate limits, calls in flight, and the breaker."""

from typing import Any

from django.db.models import BigIntegerField, QuerySet

from audit.statements import Prepared, Slot
from probes.models import Action, Probe
from reach_platform.accounts.models import User
from reach_platform.gateway import breaker, limits, locks
from reach_platform.gateway.limits import Limit
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.problems import Code, Problem

MOST_ON_WORKERS = 16  # of a worker's threads, so that one slow probe cannot take them all


@Prepared
def _running() -> QuerySet[Any, Any]:
    sent = Call.objects.filter(
        probe=Slot("probe", BigIntegerField), status=Status.RUNNING.value, cached=False
    )
    return sent.order_by().values_list("on_worker")


def take_turn(action: Action) -> None:
    locks.hold(f"probe:{action.probe_id}")


def user_limit(action: Action, user: User) -> Limit:
    return Limit(f"user:{user.pk}:{action.pk}", action.setting("user_rate_limit"), f"{user} on {action}")


def vendor_limits(probe: Probe) -> list[Limit]:
    return [
        Limit(f"vendor:{probe.pk}:{rate}", rate, f"the target of {probe}")
        for rate in probe.kind.target_rates()
    ]


def target_limits(action: Action) -> list[Limit]:
    """An action with a limit of its own is counted apart from its probe's other actions."""
    owner = action if action.rate_limit else action.probe
    own = Limit(f"{owner._meta.model_name}:{owner.pk}", action.setting("rate_limit"), str(owner))
    return [own, *vendor_limits(action.probe)]


def crowding(action: Action, *, on_worker: bool = False) -> Problem | None:
    probe = action.probe
    most = probe.max_in_flight or probe.kind.most_in_flight
    running = _running.rows(probe=probe.pk)
    if len(running) >= most or (on_worker and sum(row[0] for row in running) >= MOST_ON_WORKERS):
        return limits.come_back(Code.RATE_LIMITED, f"{probe} has too many calls in flight.", 1, reason="busy")
    return None


def obstacle(
    action: Action, counted: list[Limit], *, sending: bool, on_worker: bool = False
) -> Problem | None:
    """Uses nothing up. `sending` is false for a call that the cache answers, or that waits for people."""
    blocked = sending and (breaker.obstacle(action.probe) or crowding(action, on_worker=on_worker))
    return blocked or limits.first_exceeded(counted)
