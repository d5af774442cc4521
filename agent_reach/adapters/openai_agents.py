"""Tools for the OpenAI Agents SDK. A waiting call is an interruption of the run."""

import asyncio
import json
import uuid
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, RunContextWrapper, RunState, ToolApprovalItem, ToolInputGuardrailData
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from agent_reach import Client, ReachError
from agent_reach.adapters import common
from agent_reach.plan_tool import PLAN_TOOL

_NOTES_TOOL, _NOTES_AGENT = "agent_reach.notes", Agent("agent_reach")


def _texts_in(content: Any) -> list[str]:
    return (
        [content]
        if isinstance(content, str)
        else [part["text"] for part in content if part.get("type") == "input_text"]
    )


class _Run:
    """What a run must remember in any process: an id, since the model's may repeat, and its waiting calls.

    The SDK saves nothing for a tool but decisions, so this is kept as the rejection of a tool that does not exist.
    """

    def __init__(
        self, sessions: common.Sessions, context: RunContextWrapper[Any], id_if_new: str, conversation: str
    ) -> None:
        self._sessions, self._context, self._conversation = sessions, context, conversation
        if not context.get_rejection_message(_NOTES_TOOL, ""):
            self._save({"id": id_if_new, "waiting": {}, "is_nested": isinstance(context, ToolContext)})

    def _notes(self) -> Any:
        return json.loads(self._context.get_rejection_message(_NOTES_TOOL, ""))

    def _save(self, notes: dict[str, Any]) -> None:
        item = ToolApprovalItem(_NOTES_AGENT, {}, tool_name=_NOTES_TOOL)
        self._context.reject_tool(item, rejection_message=json.dumps(notes))

    @property
    def _is_nested(self) -> bool:
        """An agent that is used as a tool gets its input from another model."""
        return bool(self._notes().get("is_nested"))

    def _users_words(self) -> list[str]:
        if self._is_nested:
            return []
        messages = (item for item in self._context.turn_input if item.get("role") == "user")
        return [text for message in messages for text in _texts_in(message["content"])]

    def join_conversation(self, call_id: str) -> str:
        """Unless the host names it, its first words and its first call do. Later runs are given both as history."""
        if "conversation" not in (notes := self._notes()):
            if self._is_nested and self._sessions.user and not self._conversation:
                raise ValueError(
                    "An agent that is used as a tool needs the `conversation` of the agent that calls it."
                )
            calls = (item for item in self._context.turn_input if item.get("type") == "function_call")
            first = next((call["call_id"] for call in calls if call["name"] in self._sessions.tools), call_id)
            notes["conversation"] = common.name_of(self._conversation or [self._users_words()[:1], first])
            self._save(notes)
        return str(notes["conversation"])

    def submit(self, name: str, arguments: str, call_id: str) -> common.Outcome:
        try:
            params = json.loads(arguments or "{}")
        except ValueError:
            params = arguments  # the gateway's refusal tells the model
        client = self._sessions.of(self.join_conversation(call_id), self._users_words())
        return common.run(client, name, params, identity=[self._notes()["id"], call_id])

    def note_waiting(self, name: str, arguments: str, call_id: str, waiting: dict[str, Any]) -> None:
        notes = self._notes()
        tool_call = {"type": "function_call", "name": name, "arguments": arguments, "call_id": call_id}
        notes["waiting"][call_id] = {"tool_call": tool_call, "gateway_id": waiting["call_id"]}
        self._save(notes)

    def rejected(self, name: str) -> list[dict[str, Any]]:
        return [
            note
            for call_id, note in self._notes()["waiting"].items()
            if note["tool_call"]["name"] == name and self._context.is_tool_approved(name, call_id) is False
        ]

    def cancel(self, note: dict[str, Any]) -> bool:
        """False where it is too late."""
        client = self._sessions.any
        try:
            (client.cancel_plan if note["tool_call"]["name"] == PLAN_TOOL else client.cancel)(
                note["gateway_id"]
            )
        except ReachError as error:
            if error.code != "not_cancellable":
                raise
            return False
        return True

    def close(self, note: dict[str, Any], agent: Any, *, cancelled: bool) -> None:
        """A rejection that came too late is taken back, so that the model hears what really happened."""
        notes = self._notes()
        del notes["waiting"][note["tool_call"]["call_id"]]
        self._save(notes)
        if not cancelled:
            self._context.approve_tool(ToolApprovalItem(agent, note["tool_call"]))


async def _passes_guardrails(context: RunContextWrapper[Any], agent: Any, tool_call: Any) -> bool:
    """The SDK runs them only after it has asked about approval, by when the call would have been made."""
    tool = next((tool for tool in agent.tools if tool.name == tool_call.name), None)
    for guardrail in getattr(tool, "tool_input_guardrails", None) or ():
        within = ToolContext.from_agent_context(context, tool_call.call_id, tool_call=tool_call, agent=agent)
        if (await guardrail.run(ToolInputGuardrailData(within, agent))).behavior["type"] != "allow":
            return False
    return True


def _tool(sessions: common.Sessions, definition: dict[str, Any], conversation: str) -> FunctionTool:
    name = definition["name"]
    agents = WeakKeyDictionary[RunContextWrapper[Any], Any]()  # the SDK does not tell `is_waiting` the agent

    def run_of(context: RunContextWrapper[Any]) -> _Run:
        return _Run(sessions, context, conversation + uuid.uuid4().hex, conversation)

    async def cancel_rejected(context: RunContextWrapper[Any], agent: Any) -> bool:
        """Given as `is_enabled`, the only thing that the SDK asks of a tool whose call was rejected."""
        run, agents[context] = run_of(context), agent
        for note in run.rejected(name):
            run.close(note, agent, cancelled=await asyncio.to_thread(run.cancel, note))
        return True

    async def is_waiting(context: RunContextWrapper[Any], params: dict[str, Any], call_id: str) -> bool:
        run, arguments = run_of(context), json.dumps(params)
        run.join_conversation(call_id)  # before any wait, so that the first of several calls names it
        tool_call = ResponseFunctionToolCall(
            type="function_call", name=name, arguments=arguments, call_id=call_id
        )
        if not await _passes_guardrails(context, agents[context], tool_call):
            return False  # the SDK runs them again, and refuses
        if waiting := (await asyncio.to_thread(run.submit, name, arguments, call_id)).waiting:
            run.note_waiting(name, arguments, call_id, waiting)
        return bool(waiting)

    async def invoke(context: Any, arguments: str) -> str:
        return (await asyncio.to_thread(run_of(context).submit, name, arguments, context.tool_call_id)).text

    return FunctionTool(
        name,
        definition["description"],
        definition["parameters"],
        invoke,
        strict_json_schema=False,
        is_enabled=cancel_rejected,
        needs_approval=is_waiting,
    )


def reach_tools(
    client: Client,
    *,
    user: str | None = None,
    q: str | None = None,
    limit: int | None = None,
    plans: bool = False,
    conversation: str = "",
) -> list[FunctionTool]:
    """With `user`, the client holds an agent key, and each conversation has the user's words."""
    sessions = common.Sessions(client, user)
    return [
        _tool(sessions, definition, conversation)
        for definition in sessions.definitions(q, limit, plans=plans)
    ]


def _context_of(state: RunState[Any], item: ToolApprovalItem) -> RunContextWrapper[Any]:
    """An agent that is used as a tool has a state of its own."""
    nested = state._find_nested_approval_state(item)
    return _context_of(*nested) if nested else state._context


def resume(
    client: Client, state: RunState[Any], *, user: str | None = None, conversation: str = ""
) -> list[dict[str, Any]]:
    """Lets the run go on with each call that has ended, and cancels rejected ones. Returns those that still wait.

    `conversation` was the id of a run that was saved before runs had their own.
    """
    sessions = common.Sessions(client, user)
    ours, waiting = {tool["name"] for tool in sessions.definitions(None, None, plans=True)}, []
    for item in (item for item in state.get_interruptions() if item.name in ours):
        context = _context_of(state, item)
        run = _Run(sessions, context, conversation, conversation)
        for note in run.rejected(item.name):
            run.close(note, item.agent, cancelled=run.cancel(note))
        if context.is_tool_approved(item.name, item.call_id) is False:
            continue
        if still := run.submit(item.name, item.arguments, item.call_id).waiting:
            run.note_waiting(item.name, item.arguments, item.call_id, still)
            waiting.append(still)
        else:
            state.approve(item)  # only to fetch the outcome: the gateway's approvers have decided
    return waiting
