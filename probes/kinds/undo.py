"""What the kinds that derive an undo share with the gateway."""

from enum import StrEnum
from typing import Any

from agent_reach import ProbeError, exact_json
from probes.sandbox import progress

LARGEST_RECORD = 16 * 1024 * 1024


class Blocker(StrEnum):
    """Why a write cannot be undone."""

    NOT_DECLARED = "not_declared"
    SWITCHED_OFF = "switched_off"
    NOT_A_WRITE = "not_a_write"
    NOT_SUCCEEDED = "not_succeeded"
    IS_UNDO = "is_undo"
    UNDONE = "undone"
    NOT_KEPT = "not_kept"
    NOTHING_CHANGED = "nothing_changed"
    TOO_LARGE = "too_large"
    UNREADABLE = "unreadable"
    NO_VALUES = "no_values"
    OTHER_TARGET = "other_target"
    NOT_ALLOWED = "not_allowed"
    STATEMENT = "statement"
    TABLE = "table"
    KEY_CHANGED = "key_changed"
    TRIGGER = "trigger"
    CASCADE = "cascade"


class CannotUndo(Exception):
    def __init__(self, blocker: Blocker) -> None:
        self.blocker = blocker


def hand_over(record: dict[str, Any] | Blocker) -> None:
    """Beside the write's result, so that neither the agent nor a log gets it."""
    if isinstance(record, dict) and len(exact_json.dumps(record).encode()) > LARGEST_RECORD:
        record = Blocker.TOO_LARGE
    progress.current.get().response["undo"] = record if isinstance(record, dict) else record.value


def changed_since() -> ProbeError:
    message = "What this write changed has changed again since, so nothing was put back. Tell the user."
    return ProbeError(message, code="changed_since", callers_fault=True)


def no_longer_undoable(blocker: Blocker) -> ProbeError:
    message = "This can no longer be undone, because its target has been changed. Tell the user."
    return ProbeError(message, code="not_undoable", details={"reason": blocker.value}, callers_fault=True)
