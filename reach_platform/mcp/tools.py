"""A session's actions as MCP tools."""

from typing import Any

from django.core import signing

from agent_reach import ProbeError
from agent_reach.plan_tool import PLAN_TOOL
from probes.models import Action
from probes.parameters import normalize_params, validate_params
from reach_platform.accounts.models import Session
from reach_platform.gateway import tracing
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.access.request import LONGEST, CallRequest
from reach_platform.gateway.calls import tool_list
from reach_platform.gateway.calls.dialects import portable_schema
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.policy.engine import may_hold, stored_policies
from reach_platform.gateway.policy.schema import PolicyEntry
from reach_platform.mcp.own_tools import OWN_TOOLS, OwnTool

PAGE_SIZE = 100
REASON = "reach_reason"
_REASON_SCHEMA = {
    "type": "string",
    "maxLength": LONGEST["reason"],
    "description": "Why you are asking, in one sentence, for the person who approves.",
}


def _annotations(*, reads: bool, open_world: bool) -> dict[str, bool]:
    # Nothing says that a write only adds, or is safe to repeat, so neither is claimed.
    return {
        "readOnlyHint": reads,
        "destructiveHint": not reads,
        "idempotentHint": reads,
        "openWorldHint": open_world,
    }


def _as_mcp(action: Action, policies: list[PolicyEntry]) -> dict[str, Any]:
    tool = tool_list.for_model(action)
    schema = portable_schema(tool["parameters"])
    if may_hold(policies, action):
        schema = schema | {
            "properties": schema["properties"] | {REASON: _REASON_SCHEMA} | schema["properties"]
        }
    return {
        **{key: tool[key] for key in ("name", "title", "description")},
        "inputSchema": schema,
        "annotations": _annotations(reads=not action.is_write, open_world=True),
    }


def list_page(session: Session, cursor: str | None) -> dict[str, Any] | Problem:
    if problem := identity_problem(session.key, session.user):
        return problem
    signer = signing.Signer(salt="reach.tools")
    try:
        after = "" if cursor is None else signer.unsign(cursor)
    except signing.BadSignature:
        return Problem(Code.BAD_REQUEST, "This cursor is not the nextCursor of an earlier page.")
    actions, policies = tool_list.offered(session, after=after, limit=PAGE_SIZE + 1), stored_policies()
    own = [
        {
            "name": name,
            "description": tool.description,
            "inputSchema": tool.schema | {"additionalProperties": False},
            "annotations": _annotations(reads=tool.reads, open_world=False),
        }
        for name, tool in ({} if after else OWN_TOOLS).items()
    ]
    page: dict[str, Any] = {"tools": [*(_as_mcp(action, policies) for action in actions[:PAGE_SIZE]), *own]}
    return page | ({"nextCursor": signer.sign(actions[PAGE_SIZE - 1].name)} if actions[PAGE_SIZE:] else {})


def _call_own(
    session: Session, own: OwnTool, arguments: dict[str, Any], fields: dict[str, Any]
) -> dict[str, Any] | Problem:
    arguments = normalize_params(own.schema, arguments)
    try:
        validate_params(own.schema, arguments)
    except ProbeError as error:
        return Problem.of(error)
    return identity_problem(session.key, session.user) or own.run(session, **fields | arguments)


def call(
    session: Session, name: str, arguments: dict[str, Any], meta: dict[str, Any], *, waits: bool = True
) -> dict[str, Any] | Problem:
    given = {
        "reason": (REASON, arguments.get(REASON)),
        "utterance": ("reach/utterance", meta.get("reach/utterance")),
        "idempotency_key": ("reach/idempotencyKey", meta.get("reach/idempotencyKey")),
    }
    for field, (label, text) in given.items():
        if text is not None and not (isinstance(text, str) and len(text) <= LONGEST[field]):
            return Problem(Code.BAD_REQUEST, f"{label} must be text of at most {LONGEST[field]} characters.")
    fields: dict[str, Any] = {field: text or "" for field, (_, text) in given.items()}
    fields |= {"waits": waits} | tracing.continuing(str(meta["traceparent"]))
    if own := OWN_TOOLS.get(name):
        return _call_own(session, own, arguments, fields if name == PLAN_TOOL else {})
    fields |= {"fresh": meta.get("reach/fresh") is True, "via_mcp": True}
    params = {key: value for key, value in arguments.items() if key != REASON}
    answer = submit(CallRequest(session, name[:1000], params, **fields))
    return answer if isinstance(answer, Problem) else answer_as_json(answer)
