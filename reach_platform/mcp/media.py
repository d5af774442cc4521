"""Images and audio in a result, as MCP content blocks of their own kind."""

from typing import Any

from agent_reach import binary

_ATTACHED = "(attached as a content block)"


def split_media(value: Any, blocks: list[dict[str, str]]) -> Any:
    """Adds to `blocks`, and returns the value without their Base64, which as text would only cost tokens."""
    if isinstance(value, list):
        return [split_media(item, blocks) for item in value]
    if not isinstance(value, dict):
        return value
    data, media_type = ("base64", "media_type") if binary.is_encoded(value) else ("data", "mimeType")
    kind = str(value.get(media_type)).partition("/")[0]
    if kind in ("image", "audio") and isinstance(value.get(data), str):
        blocks.append({"type": kind, "data": value[data], "mimeType": value[media_type]})
        return value | {data: _ATTACHED}
    return {key: split_media(item, blocks) for key, item in value.items()}
