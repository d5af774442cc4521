"""Tools for the OpenAI Agents SDK. A waiting call is an interruption of the run."""

import asyncio
import json
from typing import Any

from agents import FunctionTool, RunState

from agent_reach import Client
from agent_reach.adapters import common


def _submit(client: Client, name: str, arguments: Any, call_id: str, conversation: str) -> common.Outcome:
    try:
        params = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        params = arguments  # the gateway's refusal tells the model
    return common.run(client, name, params, identity=[conversation, call_id])


def _tool(client: Client, definition: dict[str, Any], conversation: str) -> FunctionTool:
    name = definition["name"]

    async def is_waiting(context: Any, params: dict[str, Any], call_id: str) -> bool:
        return bool((await asyncio.to_thread(_submit, client, name, params, call_id, conversation)).waiting)

    async def invoke(context: Any, arguments: str) -> str:
        return (
            await asyncio.to_thread(_submit, client, name, arguments, context.tool_call_id, conversation)
        ).text

    return FunctionTool(
        name,
        definition["description"],
        definition["parameters"],
        invoke,
        strict_json_schema=False,
        needs_approval=is_waiting,
    )


def reach_tools(
    client: Client, *, q: str | None = None, limit: int | None = None, conversation: str = ""
) -> list[FunctionTool]:
    """Give `conversation`, here and to `resume`, if the model's tool call ids repeat between conversations."""
    return [_tool(client, definition, conversation) for definition in common.definitions(client, q, limit)]


def resume(client: Client, state: RunState[Any], *, conversation: str = "") -> list[dict[str, Any]]:
    """Lets the run go on with each call that has ended. Returns those that still wait."""
    ours, waiting = {tool["name"] for tool in common.definitions(client, None, None)}, []
    for item in state.get_interruptions():
        if item.name in ours:
            if still := _submit(client, item.name, item.arguments, item.call_id, conversation).waiting:
                waiting.append(still)
            else:
                state.approve(item)  # only to fetch the outcome: the gateway's approvers have decided
    return waiting
