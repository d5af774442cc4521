"""Waking those who wait for a call. One thread in each process follows the audit log, however many wait."""

import contextlib
import threading
import time
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID

from django.db import DatabaseError, close_old_connections

from audit.sql.statements import Statement, run

_INTERVAL = 0.08

# Set at shutdown, so that a poll answers with the present state and does not hold the server up.
stopping = threading.Event()


@dataclass
class Hold:
    """Lets a door keep an answer back without a thread, and work it out again if `woken` is set before `until`."""

    until: float | None = None
    woken: "Future[None] | None" = None


hold: ContextVar[Hold | None] = ContextVar("hold", default=None)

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


def _latest() -> int:
    return int(run(Statement("SELECT coalesce(max(seq), 0) FROM audit_head", []))[0][0])


def _forget(name: str, woken: "Future[None]") -> None:
    with _lock:
        _waiting[name].discard(woken)
        if not _waiting[name]:
            del _waiting[name]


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
            names = _waiting if stopping.is_set() else {name for _, name in events}
            due = [woken for name in names for woken in _waiting.get(name, ())]
        for woken in due:
            if woken.set_running_or_notify_cancel():
                woken.set_result(None)
