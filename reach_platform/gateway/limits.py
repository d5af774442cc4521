"""Sliding-window rate limits. Exact, as long as the caller holds a lock that covers their keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from probes.units import rate
from reach_platform.gateway.models import Hit
from reach_platform.gateway.problems import Code, Problem


@dataclass(frozen=True)
class Limit:
    key: str
    rate: str
    whose: str

    def wait(self) -> float:
        """Seconds until there is room."""
        now, count = timezone.now(), rate(self.rate)[0]
        live = Hit.objects.filter(key=self.key, expires_at__gt=now).order_by("-expires_at")
        blocking = list(live.values_list("expires_at", flat=True)[count - 1 : count])
        return (blocking[0] - now).total_seconds() if blocking else 0


def come_back(code: Code, message: str, wait: float, **details: str) -> Problem:
    seconds = max(math.ceil(wait), 1)
    advice = f"Nothing was sent. Wait {seconds} s before trying again."
    return Problem(code, f"{message} {advice}", {"retry_after": seconds, **details})


def first_exceeded(limits: Sequence[Limit]) -> Problem | None:
    wait, limit = max(
        ((limit.wait(), limit) for limit in limits), key=lambda pair: pair[0], default=(0, None)
    )
    if not wait or limit is None:
        return None
    return come_back(Code.RATE_LIMITED, f"The limit of {limit.rate} for {limit.whose} is used up.", wait)


def give_back(hits: Sequence[Hit]) -> None:
    Hit.objects.filter(pk__in=[hit.pk for hit in hits]).delete()


def use(limits: Sequence[Limit]) -> list[Hit]:
    now = timezone.now()
    return Hit.objects.bulk_create(
        Hit(key=limit.key, expires_at=now + timedelta(seconds=rate(limit.rate)[1])) for limit in limits
    )


def forget_expired() -> None:
    Hit.objects.filter(expires_at__lt=timezone.now()).delete()
