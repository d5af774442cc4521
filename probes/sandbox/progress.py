"""The state of the current job. Whether a write may have arrived is the line between failed and unknown."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agent_reach import ProbeError


@dataclass
class Progress:
    write: bool
    deadline: float  # on the monotonic clock
    token: str = ""  # the access token that the server obtained for this job
    owner: str = ""  # the user that the job is for, also in override mode
    seen: Any = None  # of the target, by earlier jobs. A job reports a change as `response["observed"]`.
    response: dict[str, Any] = field(default_factory=dict)  # an HTTP `status` and `headers`; `undo`
    # Assumed until the probe says otherwise, so a probe that says nothing errs towards `unknown`.
    sent: bool = True
    report: Callable[[dict[str, Any]], None] = lambda said: None  # progress
    ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]] | None = None  # the user
    given_up: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


current: ContextVar[Progress] = ContextVar("progress")


def time_left() -> float:
    return max(current.get().deadline - time.monotonic(), 0.001)


def mark_unsent() -> None:
    current.get().sent = False


def mark_sent() -> None:
    """Call just before the step that cannot be undone. It stops a thread that has outlived its call."""
    progress = current.get()
    with progress.lock:
        if progress.given_up or time.monotonic() > progress.deadline:
            raise TimeoutError
        progress.sent = True


def give_up() -> None:
    with current.get().lock:
        current.get().given_up = True


def interrupted(
    what: str,
    *,
    code: str = "upstream_error",
    details: dict[str, Any] | None = None,
    retry_after: float | None = None,
) -> ProbeError:
    """The error for a call that ended without an answer that settles it."""
    progress = current.get()
    if progress.write and progress.sent:
        return outcome_unknown(what, details)
    message = f"{what} Nothing was changed; try again later."
    return ProbeError(message, code=code, details=details, retry_after=retry_after)


def outcome_unknown(what: str, details: dict[str, Any] | None = None) -> ProbeError:
    advice = "The write may have taken effect. Do not repeat it; ask a person to check the target."
    return ProbeError(f"{what} {advice}", code="outcome_unknown", details=details)
