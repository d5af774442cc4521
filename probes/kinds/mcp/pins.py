"""A tool's definition as it is accepted, and whether another is the same."""

import hashlib
from typing import Any

from agent_reach import exact_json
from probes.parameters import validate_schema
from probes.schema import SchemaError

_UNORDERED = ("required", "enum", "type")


def _usable(schema: Any) -> Any:
    """Without the marks that are for the hop to the wrapped server, and with draft 4's bounds in today's form."""
    if isinstance(schema, list):
        return [*map(_usable, schema)]
    if not isinstance(schema, dict):
        return schema
    schema = {key: _usable(value) for key, value in schema.items() if key != "x-mcp-header"}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return {key: value for key, value in schema.items() if key != "$schema" or "draft-04" not in str(value)}


def _in_order(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_in_order, schema)]
    if not isinstance(schema, dict):
        return schema
    return {
        key: sorted(value, key=exact_json.canonical)
        if key in _UNORDERED and isinstance(value, list)
        else _in_order(value)
        for key, value in schema.items()
    }


def _digest(*parts: Any) -> str:
    return hashlib.sha256(exact_json.canonical(_in_order([*parts])).encode()).hexdigest()


def essence(pin: dict[str, Any]) -> str:
    """Of what decides a call. Some servers list a set in another order in each process."""
    return _digest(pin["description"], pin["parameters"])


def is_same(seen: dict[str, Any], pinned: dict[str, Any]) -> bool:
    """A title or an output schema counts once it has been pinned."""
    shown = [key for key in ("title", "output") if key in pinned]
    return essence(seen) == essence(pinned) and _digest(*map(seen.get, shown)) == _digest(
        *map(pinned.get, shown)
    )


def pin_of(tool: dict[str, Any]) -> dict[str, Any]:
    """What a model would be shown. The server's annotations are its own claims, and are left out."""
    title = tool.get("title") or (tool.get("annotations") or {}).get("title") or ""
    pin = {
        "description": (tool.get("description") or "").replace("\0", ""),
        "parameters": {"type": "object", "properties": {}} | _usable(tool["inputSchema"]),
        "title": title.replace("\0", "")[:200],
        "output": tool.get("outputSchema"),
    }
    pin["digest"] = _digest(pin)
    try:
        validate_schema(pin["parameters"], by_hand=False)
    except SchemaError as error:
        return pin | {"fault": f"Its schema cannot be used: {error.message}"}
    return pin
