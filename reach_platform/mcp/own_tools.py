"""The gateway's own tools. Each is a REST route under another name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from agent_reach.plan_tool import PLAN_DESCRIPTION, PLAN_SCHEMA, PLAN_TOOL
from probes.kinds.base import object_schema, text_schema
from reach_platform.accounts.models import Session
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.calls import queries, tool_list, user_turns
from reach_platform.gateway.calls.dialects import portable_schema
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.calls.undo import undo_for_agent
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.memory import memories, notes
from reach_platform.gateway.models import Call, Plan, Status
from reach_platform.gateway.plans import asking, undoing
from reach_platform.gateway.plans import queries as plan_queries
from reach_platform.gateway.plans.serializers import plan_as_json
from reach_platform.intents import routes
from reach_platform.mcp.results import Told, brief

Answer = dict[str, Any] | Told | Problem
_ID = text_schema("The call's id", format="uuid")


@dataclass(frozen=True)
class OwnTool:
    description: str
    schema: dict[str, Any]
    run: Callable[..., Answer]
    reads: bool = True
    needs: str = ""  # what a session must have for this to be of use: a key of `tools.uses_of`


def told_call(answer: Call | Problem) -> Told | Problem:
    return answer if isinstance(answer, Problem) else Told(call_as_json(answer), is_work=True)


def _get_call(session: Session, id: str, wait: float = 0) -> Answer:
    return told_call(queries.fetch(session, UUID(id), wait=float(wait)) or queries.NO_SUCH_CALL)


def _list_calls(session: Session, **query: Any) -> Answer:
    page = queries.page(session, **query)
    if isinstance(page, Problem):
        return page
    return page | {
        "calls": [
            {key: call[key] for key in ("action", "params", "created_at")} | brief(call)
            for call in page["calls"]
        ]
    }


def _cancel_call(session: Session, id: str) -> Answer:
    if plan_queries.has(session, UUID(id)):
        told = told_plan(plan_queries.cancel(session, UUID(id)), session)
    else:
        told = told_call(queries.cancel(session, UUID(id)))
    return told if isinstance(told, Problem) else replace(told, is_as_wanted=True)


def _undo_call(session: Session, id: str, reason: str = "") -> Answer:
    if plan_queries.has(session, UUID(id)):
        return told_plan(undoing.undo_for_agent(session, UUID(id), reason=reason), session)
    return told_call(undo_for_agent(session, UUID(id), reason=reason))


def told_plan(answer: Plan | Problem, session: Session) -> Told | Problem:
    return answer if isinstance(answer, Problem) else Told(plan_as_json(answer, session), is_work=True)


def _run_plan(session: Session, **fields: Any) -> Answer:
    return told_plan(asking.submit(asking.PlanRequest(session, **fields)), session)


def _get_plan(session: Session, id: str, wait: float = 0) -> Answer:
    return told_plan(plan_queries.fetch(session, UUID(id), wait=float(wait)), session)


def _search_tools(session: Session, query: str, limit: int | None = None) -> Answer:
    found = [tool_list.for_model(action) for action in routes.search(session, query, limit)]
    found = [tool | {"parameters": portable_schema(tool["parameters"])} for tool in found]
    return {"tools": found} | ({} if found else {"message": routes.NOTHING_FOUND})


def _set_note(session: Session, key: str, value: Any = None) -> Answer:
    return notes.delete(session, key) if value is None else notes.keep(session, key, value)


_QUERY = text_schema("What the user wants, in their words", minLength=1, maxLength=routes.LONGEST_REQUEST)
_WAIT = {"type": "number", "minimum": 0, "description": "Seconds to wait for it to end, up to 40"}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": 100}

OWN_TOOLS = {
    "reach_start_task": OwnTool(
        "Call this first, with the user's request. What they named there needs no confirmation later.",
        object_schema(
            "utterance",
            utterance=text_schema("The user's words, exactly", maxLength=LONGEST["utterance"]),
            expects={
                "type": "array",
                "items": {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"},
                "maxItems": user_turns.MOST_EXPECTED,
                "description": "The tools that change something, and that this request needs",
            },
        ),
        user_turns.start_task,
        needs="untrusted",
    ),
    "reach_search_tools": OwnTool(
        "Find the tools that serve a request, best first.",
        object_schema("query", query=_QUERY, limit=_LIMIT),
        _search_tools,
        needs="many",
    ),
    "reach_get_call": OwnTool(
        "Fetch an earlier call by its id, such as one that was waiting for approval.",
        object_schema("id", id=_ID, wait=_WAIT),
        _get_call,
        needs="waits",
    ),
    PLAN_TOOL: OwnTool(PLAN_DESCRIPTION, PLAN_SCHEMA, _run_plan, reads=False, needs="writes"),
    "reach_get_plan": OwnTool(
        "Fetch an earlier plan by its id.",
        object_schema("id", id=text_schema("The plan's id", format="uuid"), wait=_WAIT),
        _get_plan,
        needs="writes",
    ),
    "reach_list_calls": OwnTool(
        "List your calls for this user, newest first.",
        object_schema(
            status=text_schema("Only calls in this state", enum=Status.values),
            cursor=text_schema("The `next` of the previous page", format="uuid"),
            limit={"type": "integer", "minimum": 1, "maximum": queries.LARGEST_PAGE},
        ),
        _list_calls,
        needs="waits",
    ),
    "reach_cancel_call": OwnTool(
        "Cancel a call that has not started, or a plan.",
        object_schema("id", id=_ID),
        _cancel_call,
        needs="waits",
        reads=False,
    ),
    "reach_undo_call": OwnTool(
        "Put back a write whose `undoable` is true, or a plan. This is a new call, and may wait for approval.",
        object_schema(
            "id", id=_ID, reason=text_schema("Why, for the person who approves", maxLength=LONGEST["reason"])
        ),
        _undo_call,
        reads=False,
        needs="undo",
    ),
    "reach_get_notes": OwnTool("Read this session's notes.", object_schema(), notes.read_all, needs="memory"),
    "reach_set_note": OwnTool(
        "Keep a note until this session ends. Without a value, delete it.",
        object_schema(
            "key", key=text_schema("Its name", pattern=r"^[\w.-]{1,64}$"), value=text_schema("What to keep")
        ),
        _set_note,
        reads=False,
        needs="memory",
    ),
    "reach_recall": OwnTool(
        "Recall what this user asked you to remember, and their earlier calls. Use it for 'same as last time'.",
        object_schema(query=_QUERY, limit=_LIMIT),
        routes.recall_memories,
        needs="memory",
    ),
    "reach_remember": OwnTool(
        "Remember something for this user's later sessions, when they ask you to.",
        object_schema("text", text=text_schema("What to remember", maxLength=memories.LONGEST)),
        routes.remember,
        reads=False,
        needs="memory",
    ),
    "reach_forget": OwnTool(
        "Delete one of this user's memories.",
        object_schema("id", id=text_schema("The memory's id", format="uuid")),
        routes.forget,
        reads=False,
        needs="memory",
    ),
}
