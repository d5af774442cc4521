"""Letting go of connections: the gateway's own around a wait, and a probe's once it is withdrawn."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from django.db import DatabaseError, connection, connections

from probes.models import Probe
from probes.sandbox import pool

_INTERVAL = 1.0
_STORE_PAUSES = (0.2, 1.0, 2.0)
T = TypeVar("T")
_lock = threading.Lock()
_in_use: set[str] = set()
_watcher: threading.Thread | None = None


def release_connection() -> None:
    """Call before any wait, so that slow calls cannot drain the database pool."""
    database = connections["default"]
    if database.vendor == "postgresql" and database.connection is not None and not database.in_atomic_block:
        database.close()


def retry_on_db_error(step: Callable[[], T]) -> T:
    """The target has answered by now, so ride out a brief database outage rather than lose that."""
    for pause in _STORE_PAUSES:
        try:
            return step()
        except DatabaseError:
            connection.close()
            time.sleep(pause)
    return step()


def watch(probe: Probe) -> None:
    """Each process watches the probes it has used, since any other process may revoke one."""
    global _watcher
    with _lock:
        _in_use.add(probe.slug)
        if _watcher is None:
            _watcher = threading.Thread(target=_drop_withdrawn, daemon=True, name="probe-watcher")
            _watcher.start()


def _drop_withdrawn() -> None:
    while True:
        time.sleep(_INTERVAL)
        with _lock:
            used = set(_in_use)
        try:
            active = Probe.objects.filter(slug__in=used, state=Probe.State.ACTIVE)
            withdrawn = used - set(active.values_list("slug", flat=True))
        except DatabaseError:
            withdrawn = set()
        finally:
            release_connection()
        with _lock:
            _in_use.difference_update(withdrawn)
        for slug in withdrawn:
            pool.revoke(slug)
