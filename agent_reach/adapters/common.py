"""What the adapters share: a tool call that can be repeated from any process, and still runs once."""

import hashlib
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_reach import Call, Client, Plan, ReachError, exact_json
from agent_reach.plan_tool import PLAN_DESCRIPTION, PLAN_SCHEMA, PLAN_TOOL, plan_arguments
from agent_reach.tool_calls import for_model

_SLOW_CALL_WAIT, _MOST_OPEN, _LONGEST_UTTERANCE = 600, 1000, 16000
_LOOK_AGAIN = 5


@dataclass(frozen=True)
class Outcome:
    text: str  # for the model
    waiting: dict[str, Any] | None = None  # for the program, while the call has not ended
    failed: bool = False

    @classmethod
    def of(cls, call: Call | Plan) -> "Outcome":
        waiting = {
            "call_id": call.id,
            "action": call.action if isinstance(call, Call) else PLAN_TOOL,
            "status": call.status,
            "approval": call.approval,
        }
        return cls(
            exact_json.dumps(for_model(call.json)),
            None if call.finished else waiting,
            call.status != "succeeded",
        )


class Sessions:
    """One for each conversation of a user. Without a user, the client is a session already, and is used as it is."""

    def __init__(self, client: Client, user: str | None, *, from_history: bool = True) -> None:
        self._host, self.user, self._from_history = client, user, from_history
        self.tools: set[str] = set()
        self._open = lru_cache(maxsize=_MOST_OPEN)(self._opened)

    def _opened(self, conversation: str | None) -> tuple[Client, set[str]]:
        return self._host.session(self.user, conversation=conversation), set()

    @property
    def any(self) -> Client:
        """For what gives the model nothing."""
        return self.of(None, [])

    def definitions(self, q: str | None, limit: int | None, *, plans: bool) -> list[dict[str, Any]]:
        """Each has a name, a description and parameters."""
        found = [tool["function"] for tool in self.any.tools("openai", q, limit)]
        if plans:
            found.append({"name": PLAN_TOOL, "description": PLAN_DESCRIPTION, "parameters": PLAN_SCHEMA})
        self.tools = {tool["name"] for tool in found}
        return found

    def of(self, conversation: str | None, words: list[str]) -> Client:
        """`words` are all the user's messages so far, from the framework's own history."""
        if self.user is None:
            return self._host
        client, passed_on = self._open(conversation)
        for utterance in words if self._from_history else ():
            if utterance.strip() and utterance not in passed_on:
                client.turn(utterance[:_LONGEST_UTTERANCE])
                passed_on.add(utterance)
        return client


def name_of(*parts: Any) -> str:
    return hashlib.sha256(exact_json.canonical(parts).encode()).hexdigest()


def fetch(client: Client, waiting: dict[str, Any]) -> Outcome:
    get = client.get_plan if waiting["action"] == PLAN_TOOL else client.get
    return settled(client, get(waiting["call_id"]))


def settled(client: Client, call: Call | Plan) -> Outcome:
    """It waits for a worker, but not for a person."""
    wait, until = (
        client.wait if isinstance(call, Call) else client.wait_plan,
        time.monotonic() + _SLOW_CALL_WAIT,
    )
    while call.status in ("queued", "running") and time.monotonic() < until:
        call = wait(call.id, _LOOK_AGAIN)  # it may have gone back to a person meanwhile
    return Outcome.of(call)


def run(client: Client, action: str, params: dict[str, Any], *, identity: list[Any]) -> Outcome:
    """`identity` names this tool call, and must be the same when the run is resumed."""
    key = name_of(identity, action, params)
    try:
        call: Call | Plan = (
            client.plan(**plan_arguments(params), idempotency_key=key)
            if action == PLAN_TOOL
            else client.call(action, params, idempotency_key=key)
        )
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
            ),
            failed=True,
        )
    return settled(client, call)
