"""Tools for LangGraph. A waiting call interrupts the graph."""

import asyncio
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import interrupt

from agent_reach import Client
from agent_reach.adapters import common


class _Tool(BaseTool):
    client: Client

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            "Pass the model's whole tool call: its id is what keeps a write from being sent twice."
        )

    def _submit(self, tool_call: Any, config: RunnableConfig | None) -> common.Outcome:
        if not (isinstance(tool_call, dict) and tool_call.get("type") == "tool_call"):
            self._run()
        # The namespace is that of the graph's step, which a resumed run keeps.
        place = [
            str((config or {}).get("configurable", {}).get(name)) for name in ("thread_id", "checkpoint_ns")
        ]
        return common.run(self.client, self.name, tool_call["args"], identity=[*place, tool_call["id"]])

    def _answer(self, tool_call: Any, outcome: common.Outcome) -> ToolMessage:
        while outcome.waiting:  # each earlier resume returns at once, and then this interrupts again
            interrupt(outcome.waiting)
        return ToolMessage(outcome.text, name=self.name, tool_call_id=tool_call["id"])

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> ToolMessage:
        return self._answer(input, self._submit(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> ToolMessage:
        return self._answer(input, await asyncio.to_thread(self._submit, input, config))


def reach_tools(client: Client, *, q: str | None = None, limit: int | None = None) -> list[BaseTool]:
    return [
        _Tool(
            client=client, name=tool["name"], description=tool["description"], args_schema=tool["parameters"]
        )
        for tool in common.definitions(client, q, limit)
    ]
