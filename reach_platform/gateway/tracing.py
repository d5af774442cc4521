"""W3C trace context, and the log line for each call.

The span id that a target receives also says how deeply the call is nested.
"""

import logging
import re
import secrets
from typing import Any

from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call

DEEPEST = 3
_MARK = "7eac4ed"
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def traceparent(trace_id: str, depth: int) -> str:
    return f"00-{trace_id}-{_MARK}{depth:x}{secrets.token_hex(4)}-01"


def continuing(header: str) -> dict[str, Any]:
    """The fields of a CallRequest that a caller's header sets. A malformed one is ignored."""
    parent = _TRACEPARENT.fullmatch(header.strip())
    if parent is None:
        return {}
    depth = int(parent[2][len(_MARK)], 16) if parent[2].startswith(_MARK) else 0
    return {"trace_id": parent[1], "depth": depth + 1}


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
