"""Whether there is room for a permitted call now: rate limits, calls in flight, and the breaker."""

from audit.sql.statements import Statement, all_hold, joined
from probes.models import Action, Probe
from reach_platform.accounts.models import User
from reach_platform.gateway import locks
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import breaker, cache, rate_limits
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Call, Status

MOST_ON_WORKERS = 16  # of a worker's threads, so that one slow probe cannot take them all


def _probe_lock(action: Action) -> str:
    return f"probe:{action.probe_id}"


def lock_probe(action: Action) -> None:
    locks.hold(_probe_lock(action))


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


def _concurrency_condition(probe: Probe, *, on_worker: bool = False) -> Statement:
    running = "SELECT count(*) FROM gateway_call WHERE probe_id = %s AND status = 'running' AND NOT cached"
    in_all = Statement(f"({running}) < %s", [probe.pk, probe.max_in_flight or probe.kind.most_in_flight])
    on_workers = Statement(f"({running} AND on_worker) < %s", [probe.pk, MOST_ON_WORKERS])
    return joined(" AND ", [in_all, on_workers]) if on_worker else in_all


def check_concurrency(action: Action, *, on_worker: bool = False) -> Problem | None:
    has_room = all_hold([_concurrency_condition(action.probe, on_worker=on_worker)])
    return None if has_room else too_busy(action.probe)


def too_busy(probe: Probe) -> Problem:
    return rate_limits.retry_later(
        Code.RATE_LIMITED, f"{probe} has too many calls in flight.", 1, reason="busy"
    )


def rate_condition(action: Action, counted: list[Limit]) -> Statement:
    """SQL that is true if these limits have room. It takes the probe's lock."""
    parts = [Statement(f"{until.sql} IS NULL", until.values) for until in map(rate_limits.blocking, counted)]
    return joined(" AND ", parts or [Statement("true", [])])._replace(locks=[_probe_lock(action)])


def room_condition(call: Call, counted: list[Limit], *, sending: bool, unless_cached: bool) -> Statement:
    """SQL that is true if `check_capacity` would find room. It runs under the probe's lock, with the call's INSERT."""
    parts = [rate_condition(call.action, counted)]
    parts += [_concurrency_condition(call.probe)] if sending else []
    parts += [cache.lacks(call)] if unless_cached and call.cache_key else []
    return joined(" AND ", parts)


def check_capacity(
    action: Action, counted: list[Limit], *, sending: bool, on_worker: bool = False
) -> Problem | None:
    """Uses nothing up. `sending` is false for a call that the cache answers, or that waits for people."""
    blocked = sending and (breaker.check_open(action.probe) or check_concurrency(action, on_worker=on_worker))
    return blocked or rate_limits.check_limits(counted)


def resource_is_busy(call: Call) -> Problem | None:
    """Writes to one record take turns, or both would pass the check for drift. It locks the record's turn."""
    if not call.resource:
        return None
    locks.hold(f"resource:{call.resource}")
    if not Call.objects.filter(status=Status.RUNNING, resource=call.resource).exists():
        return None
    return Problem(Code.RATE_LIMITED, "Another write to this record is running.", {"retry_after": 0.25})
