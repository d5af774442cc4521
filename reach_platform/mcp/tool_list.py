"""A session's actions as MCP tools, and those of the gateway's own that it can use."""

from typing import Any

from django.core import signing

from probes.kinds.base import object_schema, text_schema
from probes.kinds.mcp.offerings import METHODS
from probes.models import Action, Level
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.calls import tool_list
from reach_platform.gateway.calls.dialects import portable_schema
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.policy.engine import may_hold
from reach_platform.gateway.policy.schema import PolicyEntry
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.mcp.own_tools import OWN_TOOLS

PAGE_SIZE = 1000  # some clients read only one page
_WORTH_SEARCHING = 40
CALL, REASON = "reach_call", "reach_reason"
REASON_SCHEMA = text_schema("Why, for the person who approves", maxLength=LONGEST["reason"])
CALL_SCHEMA = object_schema(
    "action", action=text_schema("Its name"), params={"type": "object"}, **{REASON: REASON_SCHEMA}
)


def _annotations(*, reads: bool) -> dict[str, bool]:
    """The protocol's defaults say the rest: a write may destroy, and is not safe to repeat."""
    return {"readOnlyHint": reads}


def _output_schema(action: Action, session: Session) -> dict[str, Any] | None:
    """A mask puts text in place of any value, and `keep` drops fields, so then it gives only their names."""
    schema = (action.pinned or {}).get("output")
    if schema and shaping_for(action, session.user):
        named = schema.get("properties", {})
        said = {
            name: {k: v for k, v in inner.items() if k == "description"}
            for name, inner in named.items()
            if isinstance(inner, dict)
        }
        return {"type": "object", "properties": said}
    return schema


def _as_tool(action: Action, session: Session, policies: list[PolicyEntry]) -> dict[str, Any]:
    tool = tool_list.for_model(action)
    schema = portable_schema(tool["parameters"])
    if may_hold(policies, action):
        schema["properties"] = schema["properties"] | {REASON: REASON_SCHEMA} | schema["properties"]
    is_as_direct = action.pinned and action.level == Level.IMMEDIATE and not action.runs_on_worker
    listed = {
        "name": action.name,
        "title": action.title or (action.pinned or {}).get("title"),
        "description": action.description if is_as_direct else tool["description"],
        "inputSchema": schema,
        "outputSchema": _output_schema(action, session),
        "annotations": _annotations(reads=not action.is_write),
    }
    return {key: value for key, value in listed.items() if value}


def uses_of(session: Session, actions: list[Action], policies: list[PolicyEntry]) -> dict[str, bool]:
    writes = [action for action in actions if action.is_write]
    is_exposed = any(UNTRUSTED in action.all_labels for action in actions)
    may_wait = any(
        may_hold(policies, one) or one.runs_on_worker or one.dedupe_seconds or one.undo for one in actions
    )
    return {
        "waits": may_wait or is_exposed,
        "untrusted": is_exposed,
        "writes": bool(writes),
        "undo": any(not action.undo_blocker for action in writes),
        "many": session.agent.tools == "search" or len(actions) > _WORTH_SEARCHING,
        "memory": session.agent.memory,
    }


def _own(name: str, description: str, schema: dict[str, Any], *, reads: bool) -> dict[str, Any]:
    closed = schema | {"additionalProperties": False}
    return {
        "name": name,
        "description": description,
        "inputSchema": closed,
        "annotations": _annotations(reads=reads),
    }


def is_wrapped_tool(action: Action) -> bool:
    return action.probe.type == "mcp" and action.definition["operation"] not in METHODS


def _is_tool(action: Action) -> bool:
    """A wrapped server's resources and prompts are offered as such."""
    return action.probe.type != "mcp" or is_wrapped_tool(action)


def page(session: Session, cursor: str | None) -> dict[str, Any] | Problem:
    if problem := identity_problem(session.key, session.user):
        return problem
    signer = signing.Signer(salt="reach.tools")
    try:
        after = "" if cursor is None else signer.unsign(cursor)
    except signing.BadSignature:
        return Problem(Code.BAD_REQUEST, "This cursor is not the nextCursor of an earlier page.")
    actions, policies = [*filter(_is_tool, tool_list.offered(session, after=after))], config.latest().policies
    uses = uses_of(session, actions, policies) if not after else {}
    own = [
        _own(name, one.description, one.schema, reads=one.reads)
        for name, one in OWN_TOOLS.items()
        if uses.get(one.needs)
    ]
    if session.agent.tools == "search":
        return {
            "tools": [*own, _own(CALL, "Run a tool that reach_search_tools found.", CALL_SCHEMA, reads=False)]
        }
    listed = {"tools": [*(_as_tool(action, session, policies) for action in actions[:PAGE_SIZE]), *own]}
    return listed | ({"nextCursor": signer.sign(actions[PAGE_SIZE - 1].name)} if actions[PAGE_SIZE:] else {})
