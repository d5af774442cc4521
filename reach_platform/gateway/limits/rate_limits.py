"""Sliding-window rate limits. Exact, as long as the caller holds a lock that covers their keys."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from audit.sql.statements import Statement, joined, run
from probes.connections import release_connection
from probes.units import rate
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Hit


@dataclass(frozen=True)
class Limit:
    key: str
    rate: str
    whose: str


def blocking(limit: Limit) -> Statement:
    """When there will be room, or null if there is now."""
    sql = "SELECT expires_at FROM gateway_hit WHERE key = %s AND expires_at > %s ORDER BY expires_at DESC"
    return Statement(f"({sql} LIMIT 1 OFFSET %s)", [limit.key, time.time(), rate(limit.rate)[0] - 1])


def _waits(limits: Sequence[Limit]) -> list[float]:
    now, each = time.time(), joined(", ", [blocking(limit) for limit in limits])
    [ends] = run(Statement(f"SELECT {each.sql}", each.values))
    return [end - now if end else 0 for end in ends]


def retry_later(code: Code, message: str, wait: float, **details: str) -> Problem:
    seconds = max(math.ceil(wait), 1)
    advice = f"Nothing was sent. Wait {seconds} s before trying again."
    return Problem(code, f"{message} {advice}", {"retry_after": seconds, **details})


def check_limits(limits: Sequence[Limit]) -> Problem | None:
    if not limits:
        return None
    wait, limit = max(zip(_waits(limits), limits, strict=True), key=lambda pair: pair[0])
    if not wait:
        return None
    return retry_later(Code.RATE_LIMITED, f"The limit of {limit.rate} for {limit.whose} is used up.", wait)


def wait_for_room(limits: Sequence[Limit], *, until: float) -> bool:
    """False, at once, if there will be none before `until` on the monotonic clock."""
    wait = max(_waits(limits))
    if time.monotonic() + wait > until:
        return False
    if wait:
        release_connection()
        time.sleep(wait)
    return True


def give_back(hits: Sequence[Hit]) -> None:
    Hit.objects.filter(pk__in=[hit.pk for hit in hits]).delete()


def hits_on(limits: Sequence[Limit]) -> list[Hit]:
    return [Hit(key=limit.key, expires_at=time.time() + rate(limit.rate)[1]) for limit in limits]


def use(limits: Sequence[Limit]) -> list[Hit]:
    return Hit.objects.bulk_create(hits_on(limits))


def forget_expired() -> None:
    Hit.objects.filter(expires_at__lt=time.time()).delete()
