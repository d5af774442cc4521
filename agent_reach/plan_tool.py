"""The tool with which a model asks for a plan. MCP, the REST document and the adapters all offer this one."""

from typing import Any

PLAN_TOOL = "reach_run_plan"
PLAN_DESCRIPTION = "Run several tools in order as one job, with one approval. If a step fails, the earlier writes are put back."
_STEP = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "A short name, which later steps refer to"},
        "action": {"type": "string", "description": "The tool's name"},
        "params": {"type": "object", "description": "Its arguments"},
        "from": {
            "type": "object",
            "description": 'Arguments taken from earlier results, such as {"order_id": "order.id"}',
        },
        "at_most": {"type": "object", "description": 'The most that such an amount may be: {"amount": 200}'},
    },
    "required": ["id", "action"],
}
PLAN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "steps": {"type": "array", "items": _STEP, "description": "Up to 100"},
        "reason": {"type": "string", "maxLength": 4000, "description": "Why, for the person who approves"},
        "on_failure": {"type": "string", "enum": ["undo", "stop"]},
    },
    "required": ["steps"],
}


def plan_arguments(given: Any) -> dict[str, Any]:
    """Only what the tool offers, so that a model cannot pass for the user's words. The gateway checks them."""
    return {name: given.get(name) if isinstance(given, dict) else None for name in PLAN_SCHEMA["properties"]}
