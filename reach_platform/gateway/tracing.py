"""W3C trace context. The span id that a target receives also says how deeply the call is nested."""

import re
import secrets
from typing import Any

DEEPEST = 3
_MARK = "7eac4ed"
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def traceparent(trace_id: str, depth: int) -> str:
    return f"00-{trace_id}-{_MARK}{depth:x}{secrets.token_hex(4)}-01"


def continuing(header: str) -> dict[str, Any]:
    """The fields of an Ask that a caller's header sets. A malformed one is ignored."""
    parent = _TRACEPARENT.fullmatch(header.strip())
    if parent is None:
        return {}
    depth = int(parent[2][len(_MARK)], 16) if parent[2].startswith(_MARK) else 0
    return {"trace_id": parent[1], "depth": depth + 1}
