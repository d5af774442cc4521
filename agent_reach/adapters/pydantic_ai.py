"""Tools for Pydantic AI. A waiting call is a deferred tool call."""

from typing import Any

from pydantic_ai import CallDeferred, DeferredToolRequests, DeferredToolResults, RunContext, Tool

from agent_reach import Client
from agent_reach.adapters import common


def _tool(client: Client, definition: dict[str, Any]) -> Tool[Any]:
    def invoke(context: RunContext[Any], /, **params: Any) -> str:
        identity = [context.run_id, context.run_step, context.tool_call_id]
        outcome = common.run(client, definition["name"], params, identity=identity)
        if outcome.waiting:
            raise CallDeferred(metadata={"reach": outcome.waiting})
        return outcome.text

    return Tool.from_schema(
        invoke, definition["name"], definition["description"], definition["parameters"], takes_ctx=True
    )


def reach_tools(client: Client, *, q: str | None = None, limit: int | None = None) -> list[Tool[Any]]:
    return [_tool(client, definition) for definition in common.definitions(client, q, limit)]


def results(client: Client, requests: DeferredToolRequests) -> DeferredToolResults | None:
    """What to resume the run with, or None while any of its calls still waits. It only reads."""
    outcomes = {
        tool_call_id: common.settled(client, client.get(about["reach"]["call_id"]))
        for tool_call_id, about in requests.metadata.items()
        if "reach" in about
    }
    if any(outcome.waiting for outcome in outcomes.values()):
        return None
    return DeferredToolResults(
        calls={tool_call_id: outcome.text for tool_call_id, outcome in outcomes.items()}
    )
