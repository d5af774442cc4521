"""The copy of the chain outside the database: one JSON line per event or checkpoint."""

import logging
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django.conf import settings

from agent_reach import exact_json

logger = logging.getLogger(__name__)


_START, _END = re.compile(rb'\{"seq":(\d{1,18}),"at":'), re.compile(rb',"hash":"([0-9a-f]{64})"\}\n')


def _opened(path: Path) -> int:
    """Afresh for each line, so that the file can be rotated."""
    try:
        return os.open(path, os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def append(*lines: str) -> None:
    """One append-mode write, so lines from several processes never mix, though their order may vary."""
    path = settings.REACH_AUDIT_MIRROR
    try:
        descriptor = _opened(path)
        try:
            os.write(descriptor, "".join(f"{line}\n" for line in lines).encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        # The event is committed; failing the call now would only hide that it happened.
        logger.error(
            "Audit event %s was not mirrored to %s: %s",
            exact_json.loads(lines[0])["seq"],
            path,
            error.strerror,
        )


def entries() -> Iterator[dict[str, Any] | None]:
    """Every line, with None for one that cannot be read."""
    with settings.REACH_AUDIT_MIRROR.open("rb") as lines:
        for line in lines:
            # An event's body need not be parsed: only its number and hash are compared.
            if (start := _START.match(line)) and (end := _END.fullmatch(line, max(len(line) - 76, 0))):
                yield {"seq": int(start[1]), "hash": end[1].decode()}
                continue
            try:
                entry = exact_json.loads(line)
                yield entry | {"seq": int(entry["seq"]), "hash": str(entry["hash"])}
            except (ValueError, KeyError, TypeError):
                yield None


def set_aside() -> Path | None:
    """After a restore, the file knows events whose numbers the chain is about to use again."""
    path = settings.REACH_AUDIT_MIRROR
    name = f"{path.stem}-before-restore-{datetime.now(UTC):%Y%m%dT%H%M%S}{path.suffix}"
    return path.rename(path.with_name(name)) if path.exists() else None
