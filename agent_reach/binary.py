"""Bytes in JSON: `{"base64": ..., "media_type": ...}`, in results and in parameters."""

import base64
from typing import Any

UNKNOWN_TYPE = "application/octet-stream"


def encode(content: bytes, media_type: str = UNKNOWN_TYPE) -> dict[str, str]:
    return {"base64": base64.b64encode(content).decode(), "media_type": media_type}


def is_encoded(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("base64"), str)


def decode(value: dict[str, Any]) -> bytes:
    """Raises ValueError. Line breaks are allowed, since many encoders add them."""
    return base64.b64decode("".join(value["base64"].split()), validate=True)
