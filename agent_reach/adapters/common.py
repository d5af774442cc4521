"""What the adapters share: a tool call that can be repeated from any process, and still runs once."""

import hashlib
from dataclasses import dataclass
from typing import Any

from agent_reach import Call, Client, ReachError, exact_json
from agent_reach.tool_calls import for_model

_SLOW_CALL_WAIT = 600


@dataclass(frozen=True)
class Outcome:
    text: str  # for the model
    waiting: dict[str, Any] | None = None  # for the program, while the call has not ended

    @classmethod
    def of(cls, call: Call) -> "Outcome":
        waiting = {
            "call_id": call.id,
            "action": call.action,
            "status": call.status,
            "approval": call.approval,
        }
        return cls(exact_json.dumps(for_model(call.json)), None if call.finished else waiting)


def definitions(client: Client, q: str | None, limit: int | None) -> list[dict[str, Any]]:
    """Each has a name, a description and parameters."""
    return [tool["function"] for tool in client.tools("openai", q, limit)]


def settled(client: Client, call: Call) -> Outcome:
    """It waits for a worker, but not for a person."""
    under_way = call.status in ("queued", "running")
    return Outcome.of(client.wait(call.id, _SLOW_CALL_WAIT) if under_way else call)


def run(client: Client, action: str, params: dict[str, Any], *, identity: list[Any]) -> Outcome:
    """`identity` names this tool call, and must be the same when the run is resumed."""
    key = hashlib.sha256(exact_json.canonical([identity, action, params]).encode()).hexdigest()
    try:
        call = client.call(action, params, idempotency_key=key)
    except ReachError as error:
        # The call may exist. Told that it failed, a model would ask again under a new key.
        if (
            error.code in ("unreachable", "unauthenticated", "audit_unavailable")
            or error.details.get("reason") == "overloaded"
        ):
            raise
        return Outcome(
            exact_json.dumps(
                {"error": {"code": error.code, "message": error.message, "details": error.details}}
            )
        )
    return settled(client, call)
