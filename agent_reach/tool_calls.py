"""A model's tool call, in any vendor's shape, and the message that answers it."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from agent_reach import exact_json
from agent_reach.answers import ReachError


def for_model(answer: dict[str, Any]) -> dict[str, Any]:
    """Without what the model already knows, or has no use for."""
    kept = {
        key: answer[key]
        for key in ("id", "status", "result", "error", "message", "cache_age")
        if answer.get(key) is not None
    }
    kept |= {key: answer[key] for key in ("headers", "cached", "repeated") if answer.get(key)}
    if "steps" in answer:
        kept["steps"] = [
            for_model(step["call"] or {"status": ""}) | {"id": step["id"], "status": step["status"]}
            for step in answer["steps"]
        ]
    if answer.get("status") == "pending_approval":
        kept["approval"] = {"url": answer["approval"]["url"]}
    return kept


@dataclass(frozen=True)
class ToolCall:
    vendor: Literal["openai", "responses", "anthropic", "gemini"]
    id: str | None
    name: str
    arguments: Any

    @classmethod
    def of(cls, given: Any) -> "ToolCall":
        call = given.model_dump(exclude_none=True) if hasattr(given, "model_dump") else dict(given)
        if function := call.get("function"):
            return cls("openai", call.get("id"), function["name"], function.get("arguments"))
        if call.get("type") == "function_call":
            return cls("responses", call["call_id"], call["name"], call.get("arguments"))
        if call.get("type") == "tool_use":
            return cls("anthropic", call["id"], call["name"], call.get("input"))
        call = call.get("function_call") or call.get("functionCall") or call
        if "name" not in call:
            raise ValueError("This is not a tool call of OpenAI, Anthropic or Gemini.")
        return cls("gemini", call.get("id"), call["name"], call.get("args"))

    @property
    def action(self) -> str:
        return re.sub(r"^_(?=[\d-])", "", self.name) if self.vendor == "gemini" else self.name

    @property
    def params(self) -> Any:
        try:
            return (
                exact_json.loads(self.arguments or "{}")
                if isinstance(self.arguments, str)
                else self.arguments
            )
        except ValueError as error:
            raise ReachError(
                "invalid_params", f"The arguments are not valid JSON: {error}. Call again."
            ) from None

    def reply(self, answer: dict[str, Any]) -> dict[str, Any]:
        kept = for_model(answer)
        text = exact_json.dumps(kept)
        if self.vendor == "openai":
            return {"role": "tool", "tool_call_id": self.id, "content": text}
        if self.vendor == "responses":
            return {"type": "function_call_output", "call_id": self.id, "output": text}
        if self.vendor == "anthropic":
            failed = "error" in kept and kept.get("status") != "succeeded"
            block = {"type": "tool_result", "tool_use_id": self.id, "content": text, "is_error": failed}
            return {"role": "user", "content": [block]}
        response = {"name": self.name, "response": kept} | ({"id": self.id} if self.id else {})
        return {"role": "user", "parts": [{"function_response": response}]}
