"""Sliding-window rate limits."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from audit.append import Entry, first_conflict
from audit.sql import Statement, insert
from probes.connections import release_connection
from probes.units import rate
from reach_platform.gateway.claims import Quota
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import RateUse

# Selects when there will be room again, if there is none now.
_FULL_UNTIL = """SELECT expires_at FROM gateway_rateuse WHERE key = %s AND expires_at > %s
    ORDER BY expires_at DESC LIMIT 1 OFFSET %s"""


@dataclass(frozen=True)
class Limit:
    key: str
    rate: str
    whose: str

    def claim(self) -> Quota:
        return Quota(Statement(_FULL_UNTIL, [self.key, time.time(), rate(self.rate)[0] - 1]), self._refusal)

    def _refusal(self, full_until: str) -> Problem:
        message = f"The limit of {self.rate} for {self.whose} is used up."
        return retry_later(Code.RATE_LIMITED, message, float(full_until) - time.time())

    def one_use(self) -> RateUse:
        return RateUse(key=self.key, expires_at=time.time() + rate(self.rate)[1])


def retry_later(code: Code, message: str, wait: float, **details: str) -> Problem:
    seconds = max(math.ceil(wait), 1)
    advice = f"Nothing was sent. Wait {seconds} s before trying again."
    return Problem(code, f"{message} {advice}", {"retry_after": seconds, **details})


def using(limits: Sequence[Limit]) -> Entry:
    """Claims room in each limit, and uses it."""
    return Entry(
        claims=tuple(limit.claim() for limit in limits),
        changes=tuple(insert(limit.one_use()) for limit in limits),
    )


def wait_for_room(limits: Sequence[Limit], *, until: float) -> bool:
    """False, at once, if there will be none before `until` on the monotonic clock."""
    while full := first_conflict([limit.claim() for limit in limits]):
        wait = max(float(full.holder) - time.time(), 0)
        if time.monotonic() + wait > until:
            return False
        release_connection()
        time.sleep(wait)
    return True


def check_limits(limits: Sequence[Limit]) -> Problem | None:
    """With `use`, for work that commits no event. Exact while the caller holds a lock that covers their keys."""
    full = first_conflict([limit.claim() for limit in limits])
    return full.claim.refusal(full.holder) if full and isinstance(full.claim, Quota) else None


def use(limits: Sequence[Limit]) -> list[RateUse]:
    return RateUse.objects.bulk_create(limit.one_use() for limit in limits)


def give_back(uses: Sequence[RateUse]) -> None:
    RateUse.objects.filter(pk__in=[one.pk for one in uses]).delete()


def forget_expired() -> None:
    RateUse.objects.filter(expires_at__lt=time.time()).delete()
