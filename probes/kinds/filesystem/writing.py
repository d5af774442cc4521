"""Replacing a file in one step, and putting back what was there."""

import base64
import contextlib
import fcntl
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_reach import ProbeError
from probes.kinds.filesystem.paths import folder_at
from probes.kinds.undo import Blocker, changed_since, hand_over, no_longer_undoable
from probes.sandbox.progress import mark_sent

Reader = Callable[[], bytes]  # of the file as it is; raises FileNotFoundError


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write(base: Path, inner: Path, content: bytes, *, earlier: Reader | None) -> None:
    """With `earlier`, it records how to undo the write."""
    new_folders = sum(not (base / parent).exists() for parent in inner.parents)
    with folder_at(base, inner.parent, create=True) as folder:
        _lock(folder)
        if earlier:
            hand_over(_record(base / inner, earlier, content, new_folders))
        _replace(folder, inner.name, content)


def _record(path: Path, earlier: Reader, content: bytes, new_folders: int) -> dict[str, Any] | Blocker:
    try:
        before = base64.b64encode(earlier()).decode()
    except FileNotFoundError:
        before = None
    except (OSError, ProbeError):
        return Blocker.UNREADABLE
    return {"path": str(path), "before": before, "after": _digest(content), "new_folders": new_folders}


def check(path: Path, record: dict[str, Any], current: Reader) -> bytes | None:
    """What the file held before, or None if the write made it. Raises changed_since."""
    if record["path"] != str(path):
        raise no_longer_undoable(Blocker.OTHER_TARGET)
    try:
        unchanged = _digest(current()) == record["after"]
    except (FileNotFoundError, ProbeError):
        unchanged = False
    if not unchanged:
        raise changed_since()
    return None if record["before"] is None else base64.b64decode(record["before"])


def restore(base: Path, inner: Path, record: dict[str, Any], current: Reader) -> dict[str, Any]:
    check(base / inner, record, current)  # its folder may be gone too
    with folder_at(base, inner.parent) as folder:
        _lock(folder)
        if (before := check(base / inner, record, current)) is not None:
            _replace(folder, inner.name, before)
            return {"size": len(before)}
        mark_sent()
        os.unlink(inner.name, dir_fd=folder)
    with contextlib.suppress(OSError):  # a folder that holds something else stays
        for made in inner.parents[: record["new_folders"]]:
            with folder_at(base, made.parent) as above:
                os.rmdir(made.name, dir_fd=above)
    return {"deleted": True}


def _lock(folder: int) -> None:
    """Against the gateway's other writes, until the descriptor is closed. Some network file systems cannot."""
    with contextlib.suppress(OSError):
        fcntl.flock(folder, fcntl.LOCK_EX)


def _replace(folder: int, name: str, content: bytes) -> None:
    draft = f".reach-{uuid.uuid4().hex}"
    try:
        with os.fdopen(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb"
        ) as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), os.stat(name, dir_fd=folder).st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        mark_sent()
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
    with contextlib.suppress(OSError):  # it is in place, whether or not this file system can sync a folder
        os.fsync(folder)
