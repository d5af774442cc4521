"""The copy of the chain outside the database: one JSON line per event or checkpoint."""

import errno
import logging
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django.conf import settings
from django.dispatch import Signal

from agent_reach import exact_json

logger = logging.getLogger(__name__)

write_failed = Signal()  # with `path` and `reason`
_START, _END = re.compile(rb'\{"seq":(\d{1,18}),"at":'), re.compile(rb',"hash":"([0-9a-f]{64})"\}\n')


def _opened(path: Path) -> int:
    """Afresh for each line, so that the file can be rotated."""
    try:
        return os.open(path, os.O_RDWR | os.O_APPEND)
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)


def _write(descriptor: int, data: bytes) -> None:
    size = os.fstat(descriptor).st_size
    if size and os.pread(descriptor, 1, size - 1) != b"\n":  # an earlier write was cut short
        data = b"\n" + data
    if os.write(descriptor, data) < len(data):
        raise OSError(errno.ENOSPC, "The file cannot grow")


def append(*lines: str) -> None:
    """One append-mode write, so lines from several processes never mix, though their order may vary."""
    path = settings.REACH_AUDIT_MIRROR
    try:
        descriptor = _opened(path)
        try:
            _write(descriptor, "".join(f"{line}\n" for line in lines).encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        # The event is committed; failing the call now would only hide that it happened.
        seq = exact_json.loads(lines[0])["seq"]
        logger.error("Audit event %s was not mirrored to %s: %s", seq, path, error.strerror)
        write_failed.send_robust(None, path=path, reason=error.strerror)


def _entry(line: bytes) -> dict[str, Any] | None:
    # An event's body need not be parsed, unless a second event may have been written onto a torn one.
    start, end = _START.match(line), _END.fullmatch(line, max(len(line) - 76, 0))
    if start and end and line.count(b'{"seq":') == 1:
        return {"seq": int(start[1]), "hash": end[1].decode()}
    try:
        entry = exact_json.loads(line)
        return dict(entry, seq=int(entry["seq"]), hash=str(entry["hash"]))
    except (ValueError, KeyError, TypeError):
        return None


def entries() -> Iterator[dict[str, Any] | None]:
    """Every line that is there at the start, with None for one that cannot be read."""
    with settings.REACH_AUDIT_MIRROR.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while file.tell() < size and (line := file.readline()):
            if line != b"\n":  # left by a process that took another's write in progress for a torn one
                yield _entry(line)


def set_aside() -> Path | None:
    """After a restore, the file knows events whose numbers the chain is about to use again."""
    path = settings.REACH_AUDIT_MIRROR
    name = f"{path.stem}-before-restore-{datetime.now(UTC):%Y%m%dT%H%M%S}{path.suffix}"
    return path.rename(path.with_name(name)) if path.exists() else None
