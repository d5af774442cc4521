"""Tools for LangGraph. A waiting call interrupts the graph."""

import asyncio
from contextvars import ContextVar
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import InjectedState
from langgraph.types import interrupt
from pydantic import BaseModel

from agent_reach import Client
from agent_reach.adapters import common

_STATE = "reach_state"
# LangChain hands `_run` only the arguments.
_invocation: ContextVar[tuple[dict[str, Any], dict[str, Any]]] = ContextVar("invocation")


class _Injected(BaseModel):
    reach_state: Annotated[Any, InjectedState] = None


def _messages_in(state: Any) -> list[Any]:
    if isinstance(state, dict):
        return list(state.get("messages", ()))
    return state if isinstance(state, list) else list(getattr(state, "messages", ()))


class _Tool(BaseTool):
    sessions: common.Sessions
    handle_tool_error: bool = True  # so that a refusal is a message with the status "error"

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """`ToolNode` reads this to see what to inject. A model is shown `args_schema`."""
        return _Injected

    def _without_state(self, tool_call: Any, config: RunnableConfig | None) -> dict[str, Any]:
        if not (isinstance(tool_call, dict) and tool_call.get("type") == "tool_call"):
            raise TypeError(
                "Pass the model's whole tool call: its id is what keeps a write from being sent twice."
            )
        _invocation.set((tool_call, (config or {}).get("configurable", {})))
        return tool_call | {
            "args": {name: value for name, value in tool_call["args"].items() if name != _STATE}
        }

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().invoke(self._without_state(input, config), config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await super().ainvoke(self._without_state(input, config), config, **kwargs)

    def _submit(self, params: dict[str, Any]) -> common.Outcome:
        tool_call, place = _invocation.get()
        # What a model puts there is JSON, and so has no message objects.
        messages = _messages_in(tool_call["args"].get(_STATE))
        # A graph that runs inside a tool gets its input from another model.
        is_nested = any(step.startswith("tools:") for step in str(place.get("checkpoint_ns")).split("|")[:-1])
        words = [
            message.text for message in messages if getattr(message, "type", "") == "human" and not is_nested
        ]
        conversation = place.get("thread_id") or next((getattr(one, "id", None) for one in messages), None)
        client = self.sessions.of(conversation and common.name_of(str(conversation)), words)
        # The namespace is that of the graph's step, which a resumed run keeps.
        identity = [str(place.get("thread_id")), str(place.get("checkpoint_ns")), tool_call["id"]]
        return common.run(client, self.name, params, identity=identity)

    def _answer(self, outcome: common.Outcome) -> str:
        while outcome.waiting:  # each earlier resume returns at once, and then this interrupts again
            interrupt(outcome.waiting)
        if outcome.failed:
            raise ToolException(outcome.text)
        return outcome.text

    def _run(self, /, **params: Any) -> str:
        return self._answer(self._submit(params))

    async def _arun(self, /, **params: Any) -> str:
        return self._answer(await asyncio.to_thread(self._submit, params))


def reach_tools(
    client: Client,
    *,
    user: str | None = None,
    from_history: bool = True,
    q: str | None = None,
    limit: int | None = None,
    plans: bool = False,
) -> list[BaseTool]:
    """With `user`, the client holds an agent key, and each thread is a conversation that has the user's words."""
    sessions = common.Sessions(client, user, from_history=from_history)
    return [
        _Tool(
            sessions=sessions,
            name=tool["name"],
            description=tool["description"],
            args_schema=tool["parameters"],
        )
        for tool in sessions.definitions(q, limit, plans=plans)
    ]
