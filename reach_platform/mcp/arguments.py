"""Some clients send every argument as text."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from agent_reach import exact_json
from probes.parameters import alternatives_of

_KINDS = {
    "integer": (int,),
    "number": (int, float, Decimal),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def _inner(parts: list[dict[str, Any]], name: str | None) -> dict[str, Any]:
    inner = (part.get("items") if name is None else part.get("properties", {}).get(name) for part in parts)
    return {"anyOf": [*inner]}


def converted(value: Any, schema: Any, root: dict[str, Any]) -> Any:
    """`"58"` for an integer and `"[1, 2]"` for a list, where the schema takes no text."""
    if not isinstance(value, str | dict | list):
        return value
    parts = alternatives_of(schema, root)
    if isinstance(value, str):
        named = [part.get("type", []) for part in parts]
        types = {kind for one in named for kind in ([one] if isinstance(one, str) else one)}
        if "string" in types or not types or any(value in part.get("enum", ()) for part in parts):
            return value
        with suppress(ValueError):
            if type(parsed := exact_json.loads_untrusted(value)) in (
                one for kind in types for one in _KINDS.get(kind, ())
            ):
                return converted(parsed, schema, root)
        return value
    if isinstance(value, list):
        return [converted(item, _inner(parts, None), root) for item in value]
    return {name: converted(item, _inner(parts, name), root) for name, item in value.items()}
