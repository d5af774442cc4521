"""From an action and its parameters to the exact request, before any credential is added."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx

from agent_reach import ProbeError, exact_json
from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.http import paths
from probes.kinds.http.config import HttpAction, HttpConfig
from probes.kinds.http.styles import pairs_of, text_of

_LONGEST_URL = 8000


@dataclass(frozen=True)
class Plan:
    method: str
    url: httpx.URL
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | None = None


def plan(config: HttpConfig, action: HttpAction, params: dict[str, Any]) -> Plan:
    placed: dict[str, dict[str, Any]] = {"path": {}, "query": {}, "header": {}, "body": {}}
    if action.path is None:
        path = _callers_path(params["path"])
        placed["query"] = params.get("query", {}) | action.fixed
    else:
        for name, value in (params | action.fixed).items():
            placed[action.location_of(name)][name] = value
        path = paths.fill(
            action.path,
            {name: text_of(placed["path"][name], action.styles.get(name)) for name in action.path_names},
        )

    # A declared action is bounded by its own path; `ID_get` has nothing but the list.
    allowed = config.allowed_paths if config.allowed_paths is not None else ["/"] * (action.path is not None)
    if not paths.is_within(path, allowed):
        raise out_of_bounds(f"That path is not allowed. Allowed paths: {', '.join(allowed) or 'none'}.")
    if config.auth.query in dict(_pairs(action, placed["query"])):
        raise out_of_bounds(f"The query parameter '{config.auth.query}' is set by the gateway.")

    if config.auth.field:
        placed[action.location_of(config.auth.field)][config.auth.field] = config.auth.main_secret
    query = urlencode(_pairs(action, placed["query"]))
    address = config.base_url + path + (f"?{query}" if query else "")
    if len(address) > _LONGEST_URL:
        raise ProbeError(
            f"The address would pass {_LONGEST_URL} characters. Send less.", code="invalid_params"
        )
    headers = {
        action.sent_as.get(name, name): _header_value(name, text_of(value, action.styles.get(name)))
        for name, value in placed["header"].items()
        if value is not None
    }
    expected = action.method in ("POST", "PUT", "PATCH") and action.body != "none" and not action.body_from
    if not (placed["body"] or expected):
        return Plan(action.method, httpx.URL(address), headers)
    media_type, content = _body(action, placed["body"])
    return Plan(
        action.method,
        httpx.URL(address),
        headers | {"Content-Type": action.media_type or media_type},
        content,
    )


def _body(action: HttpAction, values: dict[str, Any]) -> tuple[str, bytes]:
    whole = values.pop(action.body_from or "", {})
    if action.body in ("json", "none"):
        named = {action.sent_as.get(name, name): value for name, value in values.items()}
        return "application/json", exact_json.dumps(
            whole | named if isinstance(whole, dict) else whole
        ).encode()
    if not isinstance(whole, dict):
        raise invalid(action.body_from or "", "A form's body must be an object.")
    pairs = _pairs(action, whole | values)
    if action.body == "form" or not pairs:
        return "application/x-www-form-urlencoded", urlencode(pairs).encode()
    encoded = httpx.Request("POST", "", files=[(name, (None, text)) for name, text in pairs])
    return encoded.headers["Content-Type"], encoded.read()


def _callers_path(path: str) -> str:
    if "?" in path or "#" in path:
        raise out_of_bounds("The path cannot hold '?' or '#'. Put query values under `query`.")
    return paths.encode("/" + path.removeprefix("/"))


def _pairs(action: HttpAction, values: dict[str, Any]) -> list[tuple[str, str]]:
    taken = {action.sent_as.get(name, name) for name in values}
    pairs = list[tuple[str, str]]()
    for name, value in values.items():
        style = action.styles.get(name)
        if style == "spread" and isinstance(value, dict) and (clash := taken & value.keys() - {name}):
            raise invalid(name, f"'{name}' cannot hold '{min(clash)}', which is sent on its own.")
        pairs += pairs_of(action.sent_as.get(name, name), value, style)
    return pairs


def _header_value(name: str, text: str) -> str:
    if not re.fullmatch(r"[ -~]*", text) or text != text.strip():
        message = f"'{name}' travels in a header, so it can hold only printable ASCII, with no outer spaces."
        raise invalid(name, message)
    return text
