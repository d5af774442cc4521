"""Events that arrive while another is being committed share the next commit.

The first thread to come writes for all who wait, so a lone event waits for nobody. Nobody returns before their commit.
"""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.db import connection, connections

from audit.append import Entry, SignedEvent, append

LARGEST_BATCH = 64


@dataclass
class _Waiter:
    entry: Entry
    turn: threading.Lock = field(default_factory=threading.Lock)  # released when it is done, or is to write
    is_done: bool = False
    error: Exception | None = None


_lock = threading.Lock()
_queue: list[_Waiter] = []  # the first is writing. It is bounded by the threads, since each waits.


@cache
def _own_connection() -> Any:
    """Not from the pool, since those who wait for a commit may hold all of it. One thread uses it at a time."""
    database = connections.create_connection("default")
    options = database.settings_dict["OPTIONS"] | {"pool": False}
    database.settings_dict = database.settings_dict | {"OPTIONS": options}
    database.inc_thread_sharing()
    return database


def disconnect() -> None:
    """Before a fork, since two processes cannot share a connection. The next commit connects again."""
    _own_connection().close()


def commit(entry: Entry, publish: Callable[[Sequence[SignedEvent]], None]) -> None:
    """Outside any transaction. `publish` is given each batch's events once they are durable. Raises Conflict."""
    me = _Waiter(entry)
    me.turn.acquire()
    with _lock:
        _queue.append(me)
        is_first = len(_queue) == 1
    if not is_first:
        me.turn.acquire()
    if not me.is_done:
        _write_for_all(publish)
    if me.error:
        raise copy(me.error) from me.error.__cause__


def _write_for_all(publish: Callable[[Sequence[SignedEvent]], None]) -> None:
    batch = _queue[:LARGEST_BATCH]
    try:
        _write(batch, publish)
    except Exception as outage:
        # Those who have come since would each wait as long again, for the same answer.
        batch = _queue[:]
        for waiter in batch:
            if not (waiter.is_done or waiter.error):
                waiter.error = outage
    finally:
        with _lock:
            del _queue[: len(batch)]
            following = _queue[:1]
        for waiter in batch:
            waiter.is_done = True
        for waiter in [*following, *batch]:
            waiter.turn.release()


def _write(batch: list[_Waiter], publish: Callable[[Sequence[SignedEvent]], None]) -> None:
    """Raises where the database cannot be reached. It may have committed then, so nothing is tried again."""
    database: Any = _own_connection() if connection.vendor == "postgresql" else connection
    if database.vendor == "postgresql":
        database.close_if_ended()
    try:
        conflicts = append([waiter.entry for waiter in batch], database)
    except Exception as error:
        is_busy = getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        if is_busy or getattr(database, "has_lost_connection", False):
            raise
        if len(batch) == 1:
            batch[0].error = error
        else:  # it was rolled back, and only the one that caused that should fail
            for waiter in batch:
                _write([waiter], publish)
        return
    for waiter, conflict in zip(batch, conflicts, strict=True):
        waiter.is_done, waiter.error = True, conflict
    publish([event for waiter in batch if not waiter.error for event in waiter.entry.events])
