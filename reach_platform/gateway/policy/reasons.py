"""Why a call waits for people."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from reach_platform.gateway.models import Call, PlanStep


class Cause(StrEnum):
    LEVEL = "level"  # the action's auth level
    RULE = "rule"
    TIME_WINDOW = "time_window"
    UNKNOWN_WRITE = "unknown_write"  # an earlier write that shares a fact may or may not have happened
    REMEMBERED = "remembered"  # a value came from the user's memory
    AGAIN = "again"  # a second write like an earlier one is meant
    UNCHECKED_UNDO = "unchecked_undo"  # it could overwrite a later change unseen
    REWIND = "rewind"  # an undo that moves a git ref back
    UNSOURCED = "unsourced"  # after untrusted text, a value came from neither the user nor a trusted result
    UNEXPECTED = "unexpected"  # after untrusted text, a write that the user's request does not need
    BEYOND_STANDING = "beyond_standing"  # one of those two, where a standing approval takes a person's place


AFTER_UNTRUSTED = (Cause.UNSOURCED, Cause.UNEXPECTED)


@dataclass(frozen=True)
class Reason:
    """Two are equal if they have the same cause and ask for the same people. What is unset comes from the action."""

    cause: Cause
    subject: str = ""  # the level, the rule's id, or the window
    why: str = field(default="", compare=False)  # in English, for the log and for agents
    confirm: bool = False
    quorum: int | None = None
    approvers: list[str] | None = None
    escalate: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return f"{self.cause} {self.subject}".rstrip()

    @property
    def needs_any_person(self) -> bool:
        """It only keeps a call from running unseen, so an approver's vote answers it too."""
        return self.cause in (Cause.REMEMBERED, Cause.UNCHECKED_UNDO, Cause.REWIND, *AFTER_UNTRUSTED)


def reasons_of(held: Call | PlanStep) -> list[Reason]:
    return from_stored(held.holds)


def from_stored(holds: list[Any]) -> list[Reason]:
    return [Reason(**stored | {"cause": Cause(stored["cause"])}) for stored in holds]


def as_stored(reasons: Iterable[Reason]) -> list[dict[str, Any]]:
    return [asdict(reason) | {"cause": reason.cause.value} for reason in reasons]


def merged(earlier: list[Reason], further: Iterable[Reason]) -> list[Reason]:
    return [*earlier, *(reason for reason in further if reason not in earlier)]
