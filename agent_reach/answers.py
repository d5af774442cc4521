"""What the gateway's answers become."""

from dataclasses import dataclass, field, fields
from typing import Any, Self


class ReachError(Exception):
    """The gateway refused without making a call, or could not be reached (`unreachable`)."""

    def __init__(
        self, code: str, message: str, details: dict[str, Any] | None = None, status: int = 0
    ) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.details, self.status = code, message, details or {}, status


@dataclass(frozen=True)
class Call:
    id: str
    trace_id: str
    action: str
    params: dict[str, Any]
    status: str
    result: Any
    error: dict[str, Any] | None
    cached: bool
    remembered: list[str]
    edited: dict[str, Any] | None
    approval: dict[str, Any] | None
    message: str | None
    metadata: dict[str, Any]
    created_at: str
    updated_at: str
    json: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict)
    undoable: bool = False
    undoes: str | None = None
    undone_by: str | None = None
    cache_age: int | None = None
    repeated: bool = False
    held_for: list[dict[str, Any]] = field(default_factory=list)
    plan: str | None = None

    @classmethod
    def of(cls, answer: dict[str, Any]) -> Self:
        known = {field.name for field in fields(cls)} - {"json"}
        return cls(**{name: value for name, value in answer.items() if name in known}, json=answer)

    @property
    def finished(self) -> bool:
        return self.status not in ("pending_approval", "queued", "running")


@dataclass(frozen=True)
class Step:
    id: str
    action: str
    status: str
    call: Call | None


@dataclass(frozen=True)
class Plan:
    id: str
    trace_id: str
    status: str
    steps: list[Step]
    approval: dict[str, Any] | None
    error: dict[str, Any] | None
    message: str | None
    repeated: bool
    metadata: dict[str, Any]
    json: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, answer: dict[str, Any]) -> Self:
        known = {field.name for field in fields(cls)} - {"json", "steps"}
        steps = [
            Step(step["id"], step["action"], step["status"], step["call"] and Call.of(step["call"]))
            for step in answer["steps"]
        ]
        return cls(**{name: answer[name] for name in known}, steps=steps, json=answer)

    @property
    def finished(self) -> bool:
        return self.status not in ("pending_approval", "running", "paused")


@dataclass(frozen=True)
class DryRun:
    """`decision` is `allow`, `pending_approval`, `deny` or `depends_on_facts`."""

    decision: str
    error: dict[str, Any] | None
