"""Waking those who wait for a call. One thread in each process follows the audit log, however many wait."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar
from uuid import UUID

from django.db import DatabaseError, close_old_connections
from django.utils import timezone

from audit.sql import Statement, run
from probes.connections import release_connection
from reach_platform.gateway.models import Call, Status

T = TypeVar("T")
LONGEST_WAIT = 40
_INTERVAL = 0.08

# Set at shutdown, so that a poll answers with the present state and does not hold the server up.
stopping = threading.Event()


@dataclass
class LongPoll:
    """Lets a door keep an answer back without a thread, and work it out again if `woken` is set before `until`."""

    until: float | None = None
    woken: "Future[None] | None" = None
    call_id: UUID | None = None  # of the call that the request makes, for a caller whom a shutdown cuts off


long_poll: ContextVar[LongPoll | None] = ContextVar("long_poll", default=None)

_lock = threading.Lock()
_waiting: dict[str, set["Future[None]"]] = {}
_follower: threading.Thread | None = None


def next_event_of(call_id: UUID) -> "Future[None]":
    """Ask before reading the call, so that no change is missed. Cancel it when it is no longer wanted."""
    global _follower
    name, woken = str(call_id), Future[None]()
    # Outside the lock, which the event loop takes. Starting too early only wakes someone in vain.
    seen = _latest() if _follower is None else None
    with _lock:
        if _follower is None and seen is not None:
            _follower = threading.Thread(target=_follow, args=[seen], daemon=True, name="audit-follower")
            _follower.start()
        if is_followed := _follower is not None:
            _waiting.setdefault(name, set()).add(woken)
    if not is_followed:  # it ended just now
        return next_event_of(call_id)
    woken.add_done_callback(lambda _: _forget(name, woken))
    return woken


def wake(call_id: UUID | str) -> None:
    """The process that changes a call may do this itself, which is sooner than following the log."""
    with _lock:
        due = _waiting.pop(str(call_id), ())
    for woken in due:
        if woken.set_running_or_notify_cancel():
            woken.set_result(None)


def while_running(call_id: UUID, *, until: float = math.inf) -> bool:
    """Waits on this thread for a call to end or pass its deadline. False if `until`, on the monotonic clock, is first."""
    running = Call.objects.filter(pk=call_id, status=Status.RUNNING).values_list("deadline", flat=True)
    while time.monotonic() < until:
        woken = next_event_of(call_id)
        try:
            deadline = running.first()
            if deadline is None or deadline <= timezone.now():
                return True
            release_connection()
            with contextlib.suppress(TimeoutError):
                woken.result(min((deadline - timezone.now()).total_seconds(), until - time.monotonic()))
        finally:
            woken.cancel()
    return False


def read_when_settled(
    row_id: UUID,
    read: Callable[[], T | None],
    goes_on: Callable[[T], bool],
    seconds: float = LONGEST_WAIT,
    poll: LongPoll | None = None,
) -> T | None:
    """A call or a plan, read again at each of its events. Without a `poll`, this thread waits."""
    until = (poll and poll.until) or time.monotonic() + min(seconds, LONGEST_WAIT)
    while until > time.monotonic() and not stopping.is_set():
        with contextlib.ExitStack() as cleanup:
            cleanup.callback((woken := next_event_of(row_id)).cancel)
            if not ((row := read()) and goes_on(row)):
                return row
            if poll:
                poll.until, poll.woken = until, woken
                cleanup.pop_all()
                return row
            release_connection()
            with contextlib.suppress(TimeoutError):
                woken.result(until - time.monotonic())
    return read()


def _latest() -> int:
    return int(run(Statement("SELECT coalesce(max(seq), 0) FROM audit_head", []))[0][0])


def _forget(name: str, woken: "Future[None]") -> None:
    with _lock:
        others = _waiting.get(name, set())
        others.discard(woken)
        if not others:
            _waiting.pop(name, None)


def _follow(seen: int) -> None:
    global _follower
    while True:
        time.sleep(_INTERVAL)
        events = []
        with contextlib.suppress(DatabaseError):  # events commit in order, so none is missed by asking later
            events = run(
                Statement(
                    "SELECT seq, call_id FROM audit_event WHERE seq > %s ORDER BY seq LIMIT 5000", [seen]
                )
            )
        close_old_connections()
        seen = events[-1][0] if events else seen
        with _lock:
            if not _waiting:
                _follower = None
                return
            names = list(_waiting) if stopping.is_set() else {name for _, name in events}
        for name in names:
            wake(name)
