"""Tool definitions in the shapes that models' SDKs take."""

from collections.abc import Callable
from typing import Any

Tool = dict[str, Any]
# Vendors refuse these at a schema's root. The gateway still validates against the whole schema.
_NOT_AT_THE_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum", "if", "then", "else", "$schema")


def _parts(tool: Tool, schema_key: str) -> Tool:
    schema = {key: value for key, value in tool["parameters"].items() if key not in _NOT_AT_THE_ROOT}
    return {"name": tool["name"], "description": tool["description"], schema_key: schema}


def _openai(tools: list[Tool]) -> list[Tool]:
    return [
        {"type": "function", "function": _parts(tool, "parameters") | {"strict": False}} for tool in tools
    ]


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
