"""An answer as an MCP tool result. A model pays for every word, so it holds little of ours."""

from dataclasses import dataclass
from typing import Any

from agent_reach import exact_json
from reach_platform.gateway.errors import Problem
from reach_platform.mcp.media import split_media

_ALWAYS = ("id", "status", "result")
_KNOWN_TO_THE_MODEL = ("trace_id", "action", "params", "metadata", "created_at", "updated_at")


@dataclass(frozen=True)
class Told:
    data: dict[str, Any]
    is_work: bool = False  # a call or a plan
    is_wrapped: bool = False  # a call of a wrapped server's tool, which that tool's output schema applies to
    is_as_wanted: bool = False  # even if it has an error, as after cancelling


def brief(work: dict[str, Any]) -> dict[str, Any]:
    """A call or a plan, without what is empty or what the model gave itself."""
    left_out = {*_KNOWN_TO_THE_MODEL} - ({"params"} if work.get("edited") or work.get("undoes") else set())
    filled = {key for key, value in work.items() if value or type(value) is int} - left_out
    kept = {key: value for key, value in work.items() if key in filled or key in _ALWAYS}
    if "steps" in work:
        kept["steps"] = [
            brief(step | {"call": step["call"] and brief(step["call"])}) for step in work["steps"]
        ]
    return kept


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _of_wrapped(call: dict[str, Any]) -> dict[str, Any]:
    """Anything but the server's own result is an error, so that no client checks it against the output schema."""
    body = ((call["error"] or {}).get("details") or {}).get("body")
    if call["status"] == "succeeded" and call["result"] is not None:
        said = " ".join(filter(None, ["This repeats an earlier call." * call["repeated"], call["message"]]))
        return call["result"] | {
            "content": [*call["result"]["content"], *[_text(said)] * bool(said)],
            "isError": False,
        }
    if isinstance(body, dict) and isinstance(body.get("content"), list):
        return {"content": body["content"], "isError": True}
    return {"content": [_text(exact_json.dumps(brief(call)))], "isError": True}


def _encodable(value: Any) -> Any:
    """The SDK cannot write a lone surrogate. The text beside this keeps it, escaped."""
    if isinstance(value, dict):
        return {_encodable(name): _encodable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def tool_result(answer: Told | Problem, *, is_wrapped: bool = False) -> dict[str, Any]:
    if isinstance(answer, Problem):
        answer = Told({"error": answer.as_json()})
    meta = {"_meta": {"reach/call": answer.data["id"]}} if answer.is_work else {}
    if answer.is_wrapped:
        return dict(_encodable(_of_wrapped(answer.data))) | meta
    data, media = brief(answer.data) if answer.is_work else answer.data, list[dict[str, str]]()
    text = exact_json.dumps(data)
    if '"image/' in text or '"audio/' in text:
        text = exact_json.dumps(data := split_media(data, media))
    is_error = bool(data.get("error")) and data.get("status") != "succeeded" and not answer.is_as_wanted
    structured = {} if is_wrapped else {"structuredContent": _encodable(data) if "\\ud" in text else data}
    return {"content": [_text(text), *media], "isError": is_error} | structured | meta
