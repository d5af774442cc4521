"""A server's resources and prompts, as reads. Each action's `operation` is the protocol's method."""

from typing import Any
from urllib.parse import unquote

from probes.kinds.base import object_schema, out_of_bounds, text_schema
from probes.kinds.mcp.config import McpConfig

_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_NAMED = object_schema("name", "value", name={"type": "string"}, value={"type": "string"})
READ_RESOURCE, GET_PROMPT, COMPLETE = "resources/read", "prompts/get", "completion/complete"
# By method, the key of its list.
LISTS = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
METHODS = {
    "resources/list": ("List the resources of %s.", object_schema()),
    "resources/templates/list": ("List the resource templates of %s.", object_schema()),
    READ_RESOURCE: (
        "Read a resource of %s.",
        object_schema("uri", uri=text_schema("Its URI", maxLength=8000)),
    ),
    "prompts/list": ("List the prompts of %s.", object_schema()),
    GET_PROMPT: (
        "Get a prompt of %s.",
        object_schema("name", name=text_schema("Its name"), arguments=_TEXTS),
    ),
    COMPLETE: (
        "Complete an argument of a prompt or resource template of %s.",
        object_schema("ref", "argument", ref=_TEXTS, argument=_NAMED, context={"type": "object"}),
    ),
}


def methods_of(config: McpConfig) -> list[str]:
    wanted = {"resources": config.allowed_resources, "prompts": config.allowed_prompts}
    return [method for method in METHODS if wanted.get(method.partition("/")[0], any(wanted.values()))]


def allows_resource(config: McpConfig, uri: str) -> bool:
    """`..` would lead out from under a prefix."""
    steps = unquote(unquote(uri)).replace("\\", "/").partition("?")[0].split("/")
    return uri.startswith(tuple(config.allowed_resources)) and not any(step.strip() == ".." for step in steps)


def allows_template(config: McpConfig, template: str) -> bool:
    """Whether it can lead to an allowed resource. Each read is checked anyway."""
    head = template.partition("{")[0]
    return any(head.startswith(prefix) or prefix.startswith(head) for prefix in config.allowed_resources)


def is_offered(config: McpConfig, item: dict[str, Any]) -> bool:
    if "uriTemplate" in item:
        return allows_template(config, item["uriTemplate"])
    return (
        allows_resource(config, item["uri"]) if "uri" in item else item.get("name") in config.allowed_prompts
    )


def check_bounds(config: McpConfig, method: str, params: dict[str, Any]) -> None:
    """Raises ProbeError."""
    item = params
    if method == COMPLETE:
        ref = params["ref"]
        item = (
            {"name": ref.get("name")}
            if ref.get("type") == "ref/prompt"
            else {"uriTemplate": ref.get("uri", "\0")}
        )
    if method not in methods_of(config) or (method not in LISTS and not is_offered(config, item)):
        raise out_of_bounds("That resource or prompt is not allowed.")
