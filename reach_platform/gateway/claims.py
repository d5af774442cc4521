"""The four kinds of claim that a commit can make. When one fails, its Conflict names it and its holder."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from audit.append import Claim
from reach_platform.gateway.errors import Problem


class Current(Claim):
    """The configuration, the key and the session are still as they were read."""


class PlanUnmoved(Claim):
    """The plan of which this is a call has not been stopped, nor sent back for review."""


class Subject(StrEnum):
    """What two requests cannot both have. A repeat's audit event quotes the first three."""

    IDEMPOTENCY_KEY = "idempotency key"
    TWIN = "same action and parameters"
    UNDO = "the call that it undoes"
    CACHE_ENTRY = "cache entry"
    TURN = "turn"
    TOTAL = "total"
    STATUS = "status"  # of a stored call, which another process may have moved on


@dataclass(frozen=True, eq=False)
class Exclusive(Claim):
    """No other call has this. Its holder is the id of the call that does."""

    subject: Subject
    keys: tuple[str, ...] = ()  # of turns or totals. Requests that lose them queue by these.


@dataclass(frozen=True, eq=False)
class Quota(Claim):
    """There is room: in a rate, in a capacity, or past a breaker."""

    refusal: Callable[[str], Problem]  # takes the holder
