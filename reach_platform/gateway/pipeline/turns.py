"""Writes that share a fact or a record take turns.

No lock is held while a target is read or written, so nothing can deadlock or outlive a crash. A write reads what it
needs, and starts only if no other write has had one of its turns since.
"""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary

from django.utils import timezone

from audit.sql import Statement, db_uuid, insert, placeholders
from probes.connections import release_connection
from probes.outbound import Outcome
from reach_platform.gateway import waiting
from reach_platform.gateway.claims import Exclusive, Subject
from reach_platform.gateway.errors import Code
from reach_platform.gateway.fingerprints import likeness
from reach_platform.gateway.limits.rate_limits import retry_later
from reach_platform.gateway.models import Call, Status, Turn

LONGEST_WAIT = 30
BUSY = retry_later(Code.RATE_LIMITED, "Other writes to the same data are still running.", 1, reason="busy")
_MOST_ROWS = 20  # a write to more rows than this takes its whole table's turn
_KEPT_FOR = timedelta(hours=6)  # far longer than any read that a released turn could outdate
_MOST_WORKERS_WAITING = 16  # of a worker's threads

_queues: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_queues_lock = threading.Lock()
_waiting_workers = threading.Semaphore(_MOST_WORKERS_WAITING)


class Keys(NamedTuple):
    needed: tuple[str, ...] = ()  # no other write may have these
    taken: tuple[str, ...] = ()


def of_record(resource: str, before: Outcome | None) -> Keys:
    """Writes to different rows of a table go side by side. One whose rows are not known waits for them all."""
    if not resource:
        return Keys()
    some_rows = likeness(resource, {})
    if before is None or before.row_keys is None or len(before.row_keys) > _MOST_ROWS:
        return Keys((resource, some_rows), (resource,))
    rows = tuple(likeness(resource, {"row": key}) for key in before.row_keys)
    return Keys((resource, *rows), (some_rows, *rows))


def free_since(keys: tuple[str, ...], event: int, *, ignoring: Sequence[UUID]) -> Exclusive:
    sql = f"SELECT call_id FROM gateway_turn WHERE key IN ({placeholders(keys)}) AND released_after >= %s"
    if ignoring:
        sql += f" AND call_id NOT IN ({placeholders(ignoring)})"
    return Exclusive(Statement(f"{sql} LIMIT 1", [*keys, event, *map(db_uuid, ignoring)]), Subject.TURN, keys)


def taking(call: Call, keys: Collection[str]) -> tuple[Statement, ...]:
    """`state.transition` releases them."""
    return tuple(insert(Turn(key=key, call_id=call.pk)) for key in dict.fromkeys(keys))


def forget_released() -> None:
    Turn.objects.filter(taken_at__lt=timezone.now() - _KEPT_FOR, released_after__lt=Turn.HELD).delete()


class Queue(ExitStack):
    """A request's place among those of this process that have lost the same turn or total, so few reads are wasted."""

    def __init__(self, *, on_worker: bool) -> None:
        super().__init__()
        self._on_worker, self._keys = on_worker, set[str]()
        self._until: float | None = None

    def join(self, keys: Collection[str]) -> bool:
        """Waits to be first. False once the request has waited too long."""
        self._until = self._until or time.monotonic() + LONGEST_WAIT
        if self._keys.issuperset(keys):
            return time.monotonic() < self._until
        self.close()  # the locks are taken in one order
        self._keys.update(keys)
        if self._on_worker:
            if not _waiting_workers.acquire(blocking=False):
                return False
            self.callback(_waiting_workers.release)
        release_connection()
        for lock in map(_lock_for, sorted(self._keys)):
            if not lock.acquire(timeout=max(self._until - time.monotonic(), 0)):
                return False
            self.callback(lock.release)
        return True

    def wait_for_writes(self, keys: Collection[str], *, outer: Call | None) -> dict[str, list[UUID]] | None:
        """Until none that holds these turns is running. Gives those whose outcome is unknown, or None if too late."""
        assert self._until
        held = Turn.objects.filter(key__in=keys, released_after=Turn.HELD).exclude(call=outer and outer.pk)
        while True:
            rows = list(held.values_list("key", "call", "call__status", "call__deadline"))
            now = timezone.now()  # past its deadline, a write that is still `running` was interrupted
            in_time = [call for _, call, _, deadline in rows if deadline and deadline > now]
            running = [call for _, call, status, _ in rows if status == Status.RUNNING and call in in_time]
            if not running:
                break
            if not waiting.while_running(running[0], until=self._until):
                return None
        unknown: dict[str, list[UUID]] = {key: [] for key in keys}
        for key, call, *_ in rows:
            unknown[key].append(call)
        return unknown


def _lock_for(key: str) -> threading.Lock:
    with _queues_lock:
        return _queues.setdefault(key, threading.Lock())
