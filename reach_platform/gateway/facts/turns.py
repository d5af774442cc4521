"""Writes that share a fact take turns.

No lock is held while a target is read or written, so nothing can deadlock or outlive a crash. A write notes
which write last used each of its facts, reads them, and starts only if no other has started since.
"""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TypeVar
from uuid import UUID
from weakref import WeakValueDictionary

from django.db import connection
from django.utils import timezone

from audit.sql.statements import Statement, all_hold, insert, run
from probes.connections import release_connection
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


def _among(keys: Iterable[str]) -> Statement:
    wanted = list(keys)
    return Statement(f"key IN ({', '.join(['%s'] * len(wanted))})", wanted)


def note_last_writes(facts: Facts, keys: Iterable[str], *, outer: Call | None) -> None:
    """Before reading. A call nested in `outer` is part of that one's turn. Raises OutOfTurn."""
    latest = dict.fromkeys(keys, 0)
    among, now = _among(latest), connection.ops.adapt_datetimefield_value(timezone.now())
    sql = f"""SELECT used.id, key, call_id, status, deadline > %s
        FROM gateway_factuse used JOIN gateway_call ON gateway_call.id = call_id WHERE {among.sql}"""
    for number, key, call_id, status, in_time in run(Statement(sql, [now, *among.values])) if latest else ():
        latest[key] = max(latest[key], number)
        running = status == Status.RUNNING and not (outer and outer.pk == UUID(str(call_id)))
        if running and in_time:
            raise OutOfTurn([*facts.last_writes, *latest])
        if running or status == Status.UNKNOWN:  # past its deadline, it was interrupted
            facts.unknown_writes[key] = UUID(str(call_id))
    facts.last_writes |= latest


def turn_condition(facts: Facts) -> list[Statement]:
    """SQL that is true if no other write has used these facts since they were read. It takes their locks."""
    sql = "NOT EXISTS (SELECT 1 FROM gateway_factuse WHERE key = %s AND id > %s)"
    return [Statement(sql, [key, last], [f"fact:{key}"]) for key, last in facts.last_writes.items()]


def confirm(facts: Facts) -> None:
    """Checks that condition, in the transaction that decides on the write. Raises OutOfTurn."""
    if not all_hold(turn_condition(facts)):
        raise OutOfTurn(facts.last_writes)


def taking_turn(call: Call, facts: Facts) -> list[Statement]:
    """For a write that starts, to run while those locks are held."""
    if not facts.last_writes:
        return []
    among = _among(facts.last_writes)
    ended = "(SELECT status FROM gateway_call WHERE gateway_call.id = call_id) NOT IN ('running', 'unknown')"
    return [
        Statement(f"DELETE FROM gateway_factuse WHERE {among.sql} AND {ended}", among.values),
        *(insert(FactUse(key=key, call_id=call.pk)) for key in facts.last_writes),
    ]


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
