"""What crosses the pipe between the server and a child: one line of JSON each way per job."""

from dataclasses import dataclass
from typing import Any, Literal

from agent_reach import ProbeError, exact_json

LONGEST_LINE = 256 * 1024 * 1024


@dataclass(frozen=True)
class Job:
    operation: Literal["invoke", "check", "revoke"]
    probe: str
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]
    timeout: float
    request: dict[str, Any] | None = None

    @property
    def write(self) -> bool:
        return bool(self.request and self.request["write"])


@dataclass(frozen=True)
class Reply:
    result: Any = None
    error: dict[str, Any] | None = None
    stack: str = ""

    @classmethod
    def failure(cls, error: ProbeError, stack: str = "") -> "Reply":
        return cls(
            error={"code": error.code, "message": error.message, "details": error.details}, stack=stack
        )


def encode(job_id: int, message: Job | Reply) -> bytes:
    return f"{exact_json.dumps([job_id, vars(message)])}\n".encode()


def decode(line: bytes) -> tuple[int, dict[str, Any]]:
    job_id, fields = exact_json.loads(line)
    return job_id, fields
