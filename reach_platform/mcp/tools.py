"""Calling a tool: an action, or one of the gateway's own."""

from typing import Any

from agent_reach import ProbeError
from agent_reach.plan_tool import PLAN_TOOL
from probes.models import Action
from probes.parameters import normalize_params, validate_params
from reach_platform.accounts.models import Session
from reach_platform.gateway import tracing
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.access.request import LONGEST, CallRequest
from reach_platform.gateway.calls import flags
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.mcp import offerings
from reach_platform.mcp.arguments import converted
from reach_platform.mcp.own_tools import OWN_TOOLS, OwnTool
from reach_platform.mcp.results import Told
from reach_platform.mcp.tool_list import CALL, CALL_SCHEMA, REASON, is_wrapped_tool


def _action(session: Session, name: str) -> Action | None:
    return config.shared().action(session.agent, name) or config.latest().action(session.agent, name)


def is_wrapped(session: Session, name: str) -> bool:
    action = _action(session, name)
    return bool(action and is_wrapped_tool(action))


def as_told(session: Session, call: dict[str, Any]) -> Told:
    """For the tool that was called."""
    action = _action(session, call["action"])
    if not (action and is_wrapped_tool(action)):
        return Told(call, is_work=True)
    result = offerings.with_own_uris(session, action.probe.slug, call["result"])
    return Told(call | {"result": result}, is_work=True, is_wrapped=True)


def _checked(schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any] | Problem:
    arguments = normalize_params(schema, converted(arguments, schema, schema))
    try:
        validate_params(schema, arguments)
    except ProbeError as error:
        return Problem.of(error)
    return arguments


def _call_own(
    session: Session, own: OwnTool, given: dict[str, Any], fields: dict[str, Any]
) -> Told | Problem:
    if own.needs == "memory" and not session.agent.memory:
        return UNKNOWN_ACTION
    if isinstance(arguments := _checked(own.schema, given), Problem):
        return arguments
    answer = identity_problem(session.key, session.user) or own.run(session, **fields | arguments)
    return Told(answer) if isinstance(answer, dict) else answer


def _call_found(
    session: Session, given: dict[str, Any], meta: dict[str, Any], *, waits: bool
) -> Told | Problem:
    if isinstance(arguments := _checked(CALL_SCHEMA, given), Problem):
        return arguments
    params = arguments.get("params", {}) | {REASON: arguments.get(REASON)}
    return _call_action(session, arguments["action"], params, meta, waits=waits)


def _fields(arguments: dict[str, Any], meta: dict[str, Any], *, waits: bool) -> dict[str, Any] | Problem:
    given = {
        "reason": (REASON, arguments.get(REASON)),
        "utterance": ("reach/utterance", meta.get("reach/utterance")),
        "idempotency_key": ("reach/idempotencyKey", meta.get("reach/idempotencyKey")),
    }
    for field, (label, text) in given.items():
        if text is not None and not (isinstance(text, str) and len(text) <= LONGEST[field]):
            return Problem(Code.BAD_REQUEST, f"{label} must be text of at most {LONGEST[field]} characters.")
    fields: dict[str, Any] = {field: text or "" for field, (_, text) in given.items()}
    return fields | {"waits": waits} | tracing.continuing(str(meta["traceparent"]))


def _call_action(
    session: Session, name: str, arguments: dict[str, Any], meta: dict[str, Any], *, waits: bool
) -> Told | Problem:
    if isinstance(fields := _fields(arguments, meta, waits=waits), Problem):
        return fields
    params = {key: value for key, value in arguments.items() if key != REASON}
    if action := _action(session, name):
        schema = flags.offered_with(action, action.parameters)
        params = converted(params, schema, schema)
    answer = submit(
        CallRequest(
            session, name[:1000], params, fresh=meta.get("reach/fresh") is True, via_mcp=True, **fields
        )
    )
    return answer if isinstance(answer, Problem) else as_told(session, answer_as_json(answer))


def call(
    session: Session, name: str, arguments: dict[str, Any], meta: dict[str, Any], *, waits: bool = True
) -> Told | Problem:
    if name == CALL:
        return _call_found(session, arguments, meta, waits=waits)
    if name not in OWN_TOOLS:
        return _call_action(session, name, arguments, meta, waits=waits)
    fields = _fields(arguments, meta, waits=waits) if name == PLAN_TOOL else {}
    return fields if isinstance(fields, Problem) else _call_own(session, OWN_TOOLS[name], arguments, fields)
