"""Writes that share a fact take turns.

No lock is held while a target is read or written, so nothing can deadlock or outlive a crash. A write notes
which write last used each of its facts, reads them, and starts only if no other has started since.
"""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TypeVar
from weakref import WeakValueDictionary

from django.db.models import Q
from django.utils import timezone

from probes.connections import release_connection
from reach_platform.gateway import locks
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits.rate_limits import retry_later
from reach_platform.gateway.models import Call, FactUse, Status
from reach_platform.gateway.policy.decision import Facts

LONGEST_WAIT = 30
BUSY = retry_later(Code.RATE_LIMITED, "Other writes to the same data are still running.", 1, reason="busy")
_POLL_SECONDS = 0.02
_queues: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_queues_lock = threading.Lock()

T = TypeVar("T")


class OutOfTurn(Exception):
    """Another write is using one of these facts, or has used it since it was read."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = set(keys)


def note_last_writes(facts: Facts, keys: Iterable[str], *, outer: Call | None) -> None:
    """Before reading. A call nested in `outer` is part of that one's turn. Raises OutOfTurn."""
    latest = dict.fromkeys(keys, 0)
    uses = FactUse.objects.filter(key__in=latest).values_list(
        "pk", "key", "call", "call__status", "call__deadline"
    )
    for number, key, call_id, status, deadline in uses if latest else ():
        latest[key] = max(latest[key], number)
        running = status == Status.RUNNING and not (outer and outer.pk == call_id)
        if running and deadline and deadline > timezone.now():
            raise OutOfTurn([*facts.last_writes, *latest])
        facts.follows_unknown |= running or status == Status.UNKNOWN  # past its deadline, it was interrupted
    facts.last_writes |= latest


def confirm(facts: Facts) -> None:
    """In the transaction that decides on the write. Raises OutOfTurn."""
    if facts.last_writes:
        locks.hold(*(f"fact:{key}" for key in facts.last_writes))
        uses = FactUse.objects.filter(key__in=facts.last_writes).values_list("key", "pk")
        if any(number > facts.last_writes[key] for key, number in uses):
            raise OutOfTurn(facts.last_writes)


def take(call: Call, facts: Facts) -> None:
    """In that same transaction, for a write that starts."""
    if facts.last_writes:
        ended = ~Q(call__status__in=(Status.RUNNING, Status.UNKNOWN))
        FactUse.objects.filter(ended, key__in=facts.last_writes).delete()
        FactUse.objects.bulk_create(FactUse(key=key, call=call) for key in facts.last_writes)


def in_turn(attempt: Callable[[], T]) -> T | Problem:
    """Repeats `attempt` while it is out of turn. Repeats queue within this process, so that few reads are wasted."""
    until, keys = time.monotonic() + LONGEST_WAIT, set[str]()
    while time.monotonic() < until:
        with ExitStack() as held:
            for lock in map(_queue_for, sorted(keys)):
                if not lock.acquire(timeout=max(until - time.monotonic(), 0)):
                    return BUSY
                held.callback(lock.release)
            try:
                return attempt()
            except OutOfTurn as conflict:
                keys = conflict.keys
            release_connection()
            time.sleep(_POLL_SECONDS)
    return BUSY


def _queue_for(key: str) -> threading.Lock:
    with _queues_lock:
        return _queues.setdefault(key, threading.Lock())
