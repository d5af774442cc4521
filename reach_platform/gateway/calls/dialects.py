"""Tool definitions in the shapes that models' SDKs take."""

import re
from collections.abc import Callable
from typing import Any

from probes.naming import aliases_in

Tool = dict[str, Any]
# Vendors refuse these at a schema's root. The gateway still validates against the whole schema.
_NOT_AT_THE_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum", "if", "then", "else", "$schema")


MOST_TOOLS = {"openai": 128, "gemini": 512}
_LONGEST_OPENAI_DESCRIPTION = 1024
# Vendors compile patterns with Python's `re`, or with engines that lack look-around and back-references.
_UNPORTABLE = re.compile(r"\(\?<?[=!]|\\[1-9pPk]")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_LISTED_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")


def _is_portable(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except re.error:
        return False
    return not _UNPORTABLE.search(pattern)


def portable_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Without what makes a vendor refuse the whole tool list. It admits whatever the full schema does."""
    schema = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    return dict(_portable(schema, aliases_in(schema)))


def _portable(given: Any, aliases: dict[str, str]) -> Any:
    if not isinstance(given, dict):
        return given
    schema = dict(given)
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        schema["prefixItems"] = schema.pop("items")
    if "array" in str(schema.get("type")):
        schema.setdefault("items", {})
    if not _is_portable(schema.get("pattern", "")):
        schema = _with_note(schema, f"Must match {schema.pop('pattern')}")
    if not all(map(_is_portable, schema.get("patternProperties", ()))):
        schema = {
            key: value
            for key, value in schema.items()
            if key not in ("patternProperties", "additionalProperties")
        }
    for key in schema.keys() & _ONE_SCHEMA:
        schema[key] = _portable(schema[key], aliases)
    for key in schema.keys() & _LISTED_SCHEMAS:
        schema[key] = [_portable(inner, aliases) for inner in schema[key]]
    for key in schema.keys() & _NAMED_SCHEMAS:
        schema[key] = {name: _portable(inner, aliases) for name, inner in schema[key].items()}
    return _with_aliases(schema, aliases)


def _with_note(schema: dict[str, Any], note: str) -> dict[str, Any]:
    return schema | {"description": f"{schema.get('description', '')} ({note})".strip()}


def _with_aliases(schema: dict[str, Any], aliases: dict[str, str]) -> dict[str, Any]:
    def renamed(names: list[str]) -> list[str]:
        return [aliases.get(name, name) for name in names]

    if "properties" in schema:
        offered: dict[str, Any] = {
            name: {} if inner is True else inner
            for name, inner in schema["properties"].items()
            if inner is not False
        }
        described = [_with_note(inner, name) if name in aliases else inner for name, inner in offered.items()]
        schema["properties"] = dict(zip(renamed([*offered]), described, strict=True))
    if "required" in schema:
        schema["required"] = renamed(schema["required"])
    if "dependentRequired" in schema:
        needs = schema["dependentRequired"].items()
        schema["dependentRequired"] = {aliases.get(name, name): renamed(others) for name, others in needs}
    return schema


def _parts(tool: Tool, schema_key: str) -> Tool:
    return {
        "name": tool["name"],
        "description": tool["description"],
        schema_key: portable_schema(tool["parameters"]),
    }


def _openai(tools: list[Tool]) -> list[Tool]:
    functions = [
        _parts(tool, "parameters")
        | {"description": tool["description"][:_LONGEST_OPENAI_DESCRIPTION], "strict": False}
        for tool in tools
    ]
    return [{"type": "function", "function": function} for function in functions]


def _anthropic(tools: list[Tool]) -> list[Tool]:
    return [_parts(tool, "input_schema") for tool in tools]


def _gemini(tools: list[Tool]) -> list[Tool]:
    """A name must start with a letter or an underscore. The Python client takes an added one off again."""
    declarations = [
        _parts(tool, "parametersJsonSchema")
        | {"name": "_" * (tool["name"][0] in "-0123456789") + tool["name"]}
        for tool in tools
    ]
    return [{"functionDeclarations": declarations}] if declarations else []


DIALECTS: dict[str, Callable[[list[Tool]], list[Tool]]] = {
    "reach": list,
    "openai": _openai,
    "anthropic": _anthropic,
    "gemini": _gemini,
}


def warning_for(dialect: str, count: int) -> str | None:
    if count <= MOST_TOOLS.get(dialect, count):
        return None
    return (
        f"These are {count} tools, and {dialect} takes at most {MOST_TOOLS[dialect]} in one request. "
        "Ask for those that fit the user's words, with `q`."
    )
