"""What crosses the pipe between the server and a child: lines of JSON, each with its job's number."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from agent_reach import ProbeError, exact_json
from probes.kinds.base import TokenRejected

LONGEST_LINE = 256 * 1024 * 1024

# `nested` is the answer to a child's call back into the gateway, and `answer` that to its question.
Operation = Literal[
    "invoke",
    "observe",
    "preview",
    "predict_undo_blocker",
    "check",
    "revoke",
    "discover",
    "survey",
    "end_session",
    "nested",
    "answer",
    "cancel",
]


@dataclass(frozen=True)
class Job:
    operation: Operation
    probe: str
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]
    timeout: float
    request: dict[str, Any] | None = None
    argument: Any = None
    token: str = ""
    owner: str = ""
    not_after: float | None = None  # Unix time. Past it, the call may have been given up as `unknown`.
    seen: Any = None  # what the probe has seen of its target before

    def seconds_left(self) -> float:
        return self.timeout if self.not_after is None else min(self.timeout, self.not_after - time.time())

    @property
    def write(self) -> bool:
        return bool(self.request and self.request["write"])


@dataclass(frozen=True)
class Reply:
    result: Any = None
    error: dict[str, Any] | None = None
    stack: str = ""
    callers_fault: bool = False
    retry_after: float | None = None
    token_rejected: bool = False
    unfinished: bool = False  # the probe's code may still be running
    response: dict[str, Any] = field(default_factory=dict)
    nested: dict[str, Any] | None = None  # not the answer yet, but a call back into the gateway
    progress: dict[str, Any] | None = None  # likewise, and the job gets its time anew
    question: dict[str, Any] | None = None  # likewise, for the user

    @classmethod
    def failure(cls, error: ProbeError, stack: str = "", *, unfinished: bool = False) -> "Reply":
        return cls(
            error={"code": error.code, "message": error.message, "details": error.details},
            stack=stack,
            callers_fault=error.callers_fault,
            retry_after=error.retry_after,
            token_rejected=isinstance(error, TokenRejected),
            unfinished=unfinished,
        )


def past_deadline() -> ProbeError:
    message = "The gateway stalled until this call's deadline had passed, so nothing was sent. Ask again."
    return ProbeError(message, code="timeout", callers_fault=True)


def encode(job_id: int, message: Job | Reply) -> bytes:
    return f"{exact_json.dumps([job_id, vars(message)])}\n".encode()


def decode(line: bytes) -> tuple[int, dict[str, Any]]:
    job_id, fields = exact_json.loads(line)
    return job_id, fields
