"""Telling administrators that audit events are not reaching the mirror file."""

import logging
import socket
import threading
import time
from pathlib import Path
from typing import Any

from django.db import DatabaseError, connection

from reach_platform.gateway.models import Alert
from reach_platform.gateway.notifications import raise_once

logger = logging.getLogger(__name__)

_PAUSE = 60  # the alert is an event too, whose own write fails
_quiet_until = 0.0
_lock = threading.Lock()


def on_write_failed(path: Path, reason: str, **_: Any) -> None:
    global _quiet_until
    with _lock:
        if time.monotonic() < _quiet_until:
            return
        _quiet_until = time.monotonic() + _PAUSE
    message = (
        f"Audit events could not be written to {path} on {socket.gethostname()}: {reason}. "
        "The database has them, but that file does not."
    )
    # Not on this thread, which other calls may be waiting on for their shared commit.
    threading.Thread(target=_raise, args=[message], name="mirror-alert", daemon=False).start()


def _raise(message: str) -> None:
    try:
        raise_once(Alert.Kind.MIRROR, None, message)
    except DatabaseError as error:
        logger.error("The alert about the mirror file could not be stored: %s", error)
    finally:
        connection.close()
