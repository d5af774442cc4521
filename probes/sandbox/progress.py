"""Whether the current write may have reached its target: the line between `failed` and `unknown`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agent_reach import ProbeError


@dataclass
class Progress:
    write: bool
    # Assumed until the probe says otherwise, so a probe that says nothing errs towards `unknown`.
    sent: bool = True


current: ContextVar[Progress] = ContextVar("progress")


def mark_unsent() -> None:
    current.get().sent = False


def mark_sent() -> None:
    current.get().sent = True


def interrupted(
    what: str, *, code: str = "upstream_error", details: dict[str, Any] | None = None
) -> ProbeError:
    """The error for a call that ended without an answer that settles it."""
    progress = current.get()
    if progress.write and progress.sent:
        return outcome_unknown(what, details)
    return ProbeError(f"{what} Nothing was changed; try again later.", code=code, details=details)


def outcome_unknown(what: str, details: dict[str, Any] | None = None) -> ProbeError:
    advice = "The write may have taken effect. Do not repeat it; ask a person to check the target."
    return ProbeError(f"{what} {advice}", code="outcome_unknown", details=details)
