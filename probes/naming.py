"""Valid action and parameter names from other systems' names."""

import hashlib
import re
from typing import Any

LONGEST = 64
_PORTABLE_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def name_from(text: str, *, identity: str | None = None) -> str:
    """Text that had to be changed ends in a digest, of `identity` if given, so that names stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    if plain == text and len(text) <= LONGEST and identity is None:
        return text
    digest = hashlib.sha256((identity or text).encode(errors="replace")).hexdigest()[:6]
    return f"{plain[: LONGEST - 7].rstrip('_')}_{digest}"


def aliases_in(schema: Any) -> dict[str, str]:
    """An alias for each property, at any depth, whose name would make Anthropic refuse the whole tool list."""
    found: dict[str, str] = {}
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        for name in properties:
            if not _PORTABLE_KEY.fullmatch(name):
                found[name] = name_from(re.sub("^[^A-Za-z]+", "", name) or "param", identity=name)
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        found |= aliases_in(inner)
    return found
