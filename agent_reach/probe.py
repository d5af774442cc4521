"""The contract between the gateway and a probe."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Caller:
    """The person whose rights the target should apply."""

    username: str
    department: str | None = None
    # For the built-in kinds, and only where their configuration asks. `reports` begins with the person.
    email: str = ""
    groups: Sequence[str] = ()
    reports: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    """One permitted call. `params` already satisfy the action's schema."""

    call_id: str
    action: str
    params: dict[str, Any]
    write: bool
    timeout: float
    max_result_size: int
    caller: Caller | None = None  # None in override mode
    traceparent: str = ""
    definition: dict[str, Any] = field(default_factory=dict)
    session_id: str = ""
    depth: int = 1
    gateway: Callable[[str, dict[str, Any]], dict[str, Any]] | None = field(default=None, repr=False)
    # For the built-in kinds: whether to record how to undo this write, and such a record to put back instead.
    keep_undo: bool = False
    restore: dict[str, Any] | None = field(default=None, repr=False)
    # The rules will read this result, and no model. It must be whole, with its real values.
    as_fact: bool = False
    # From the action's `result`: the fields that the gateway will mask, and the only ones that it will keep whole.
    masked_fields: list[str] = field(default_factory=list)
    kept_fields: list[str] | None = None
    time_zone: str = "UTC"  # the user's
    # What a built-in kind noted in the previous step of this write: reading before, writing, reading after.
    note: Any = field(default=None, repr=False)

    def call(self, action: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
        """Make a governed call as the same agent and user. Blocks, and returns it as the REST API would."""
        if self.gateway is None:
            raise ProbeError("Nested calls work only inside the gateway.")
        return self.gateway(action, params or {})


@dataclass(frozen=True)
class Health:
    ok: bool
    detail: str = ""
    credential: Literal["valid", "rejected", "missing", "not needed", "not verified"] = "not verified"
    # A guard in the configuration that protects nothing. It fails a test, though the target is well.
    ineffective_guard: str = ""
    advice: str = ""  # for whoever applies its configuration


class ProbeError(Exception):
    """A failure that the probe understands. `message` goes to the model, so say what to do next.

    For a write this means that nothing was changed, unless `code` is `outcome_unknown`.
    `callers_fault` says that the target is well. `retry_after` lets the gateway repeat a read.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "upstream_error",
        details: dict[str, Any] | None = None,
        callers_fault: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.details = details or {}
        self.callers_fault = callers_fault or code in (
            "invalid_params",
            "out_of_bounds",
            "missing_credential",
        )
        self.retry_after = retry_after


class Probe(ABC):
    """One connection to one target. `check`, `invoke` and `revoke` may each be sync or async."""

    @abstractmethod
    def describe(self) -> list[dict[str, Any]]:
        """The actions on offer, each shaped like an action in the manifest. Contacts nothing."""

    @abstractmethod
    def invoke(self, request: Request) -> Any:
        """Run one action and return a JSON value, or raise ProbeError."""

    def check(self) -> Health | Awaitable[Health]:
        """Say whether the target answers, without changing anything there."""
        return Health(True, "The probe loads, and has no check of its own.")

    def revoke(self) -> Awaitable[None] | None:
        """Drop connections and tokens."""
        return None
