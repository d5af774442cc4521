"""W3C trace context, and the log line for each call.

The span id that a target receives also says how deeply the call is nested.
"""

import logging
import re
import secrets
from typing import Any
from uuid import UUID

from audit import telemetry
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call

DEEPEST = 3
_MARK = "7eac4ed"
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


def target_span_id(depth: int) -> str:
    return f"{_MARK}{depth:x}{secrets.token_hex(4)}"


def continuing(header: str) -> dict[str, Any]:
    """The fields of a CallRequest that a caller's header sets. A malformed one is ignored."""
    parent = _TRACEPARENT.fullmatch(header.strip())
    if parent is None:
        return {}
    depth = int(parent[2][len(_MARK)], 16) if parent[2].startswith(_MARK) else 0
    sampled = bool(int(parent[3], 16) & 1)
    return {"trace_id": parent[1], "depth": depth + 1, "parent_span": parent[2], "sampled": sampled}


logger = logging.getLogger("reach_platform.calls")


def log_call(answer: Call | Problem) -> None:
    """Parameters and results stay out: they belong to the audit log alone."""
    if isinstance(answer, Problem):
        logger.info("refused: %s", answer.code, extra={"fields": {"status": "refused", "code": answer.code}})
        return
    fields = {
        "call_id": str(answer.id),
        "action": answer.action_name,
        "status": answer.status,
        "code": answer.error and answer.error["code"],
        "duration_ms": answer.duration_ms,
    }
    logger.info("%s %s", answer, answer.status, extra={"fields": fields})


def span_id_of(call_id: UUID) -> str:
    """Derived, so that a worker can put its span under the call's, an hour later and on another machine."""
    return call_id.hex[16:]


def describe_call(span: Any, answer: Call | Problem, action: str, *, via_mcp: bool = False) -> None:
    """By the GenAI and MCP conventions. An unknown name is the caller's own text, so it is left out."""
    if span is None:
        return
    call = answer if isinstance(answer, Call) else None
    code = answer.code if isinstance(answer, Problem) else answer.error and answer.error["code"]
    name = None if code == Code.UNKNOWN_ACTION else action
    span.update_name(" ".join(filter(None, ["tools/call" if via_mcp else "execute_tool", name])))
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call and str(call.id),
        "gen_ai.agent.id": call and call.agent.slug,
        "mcp.method.name": "tools/call" if via_mcp else None,
        "reach.status": str(call.status) if call else "refused",
    }
    telemetry.describe(span, attributes, error=code)
