"""Tools for Pydantic AI. A waiting call is a deferred tool call."""

from typing import Any

from pydantic_ai import CallDeferred, DeferredToolRequests, DeferredToolResults, RunContext, Tool

from agent_reach import Client
from agent_reach.adapters import common


def _users_words(messages: list[Any]) -> list[str]:
    prompts = [
        part.content for message in messages for part in message.parts if part.part_kind == "user-prompt"
    ]
    return [
        text for one in prompts for text in ([one] if isinstance(one, str) else one) if isinstance(text, str)
    ]


def _conversation(context: RunContext[Any]) -> str:
    """A later run that is given this history has the same name."""
    return common.name_of(getattr(context.messages[0], "conversation_id", None) or context.conversation_id)


def _tool(sessions: common.Sessions, definition: dict[str, Any]) -> Tool[Any]:
    def invoke(context: RunContext[Any], /, **params: Any) -> str:
        identity = [context.run_id, context.run_step, context.tool_call_id]
        conversation = _conversation(context)
        client = sessions.of(conversation, _users_words(context.messages))
        outcome = common.run(client, definition["name"], params, identity=identity)
        if outcome.waiting:
            raise CallDeferred(metadata={"reach": outcome.waiting | {"conversation": conversation}})
        return outcome.text

    return Tool.from_schema(
        invoke, definition["name"], definition["description"], definition["parameters"], takes_ctx=True
    )


def reach_tools(
    client: Client,
    *,
    user: str | None = None,
    from_history: bool = True,
    q: str | None = None,
    limit: int | None = None,
    plans: bool = False,
) -> list[Tool[Any]]:
    """With `user`, the client holds an agent key, and each conversation has the user's words."""
    sessions = common.Sessions(client, user, from_history=from_history)
    return [_tool(sessions, definition) for definition in sessions.definitions(q, limit, plans=plans)]


def results(
    client: Client, requests: DeferredToolRequests, *, user: str | None = None
) -> DeferredToolResults | None:
    """What to resume the run with, or None while any of its calls still waits. It only reads."""
    sessions, outcomes = common.Sessions(client, user), {}
    for tool_call_id, about in requests.metadata.items():
        if "reach" in about:
            session = sessions.of(about["reach"].get("conversation"), [])
            outcomes[tool_call_id] = common.fetch(session, about["reach"])
    if any(outcome.waiting for outcome in outcomes.values()):
        return None
    return DeferredToolResults(
        calls={tool_call_id: outcome.text for tool_call_id, outcome in outcomes.items()}
    )
