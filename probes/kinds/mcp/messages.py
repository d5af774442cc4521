"""What a wrapped server says, as the SDK needs it and as plain JSON."""

from typing import Any

from mcp_types.methods import validate_server_result


async def repair(message: Any, call_next: Any) -> Any:
    """The SDK would refuse a whole list for one tool's fault, and a result for lacking `content`."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": [*filter(_is_sound, result["tools"])]}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        return result | {"content": result.get("content") or []}
    return result


def _is_sound(tool: Any) -> bool:
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
    except ValueError:
        return False
    return True


def as_json(model: Any) -> dict[str, Any]:
    # These belong to one hop, but for the last.
    own = {"meta", "result_type", "ttl_ms", "cache_scope", "structured_content"}
    data = dict(model.model_dump(by_alias=True, mode="json", exclude_none=True, exclude=own))
    structured = getattr(model, "structured_content", None)  # its nulls must stay
    return data if structured is None else data | {"structuredContent": structured}
