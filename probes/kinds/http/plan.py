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
        path = paths.fill(action.path, {name: _text(placed["path"][name]) for name in action.path_names})

    # A declared action is bounded by its own path; `ID_get` has nothing but the list.
    allowed = config.allowed_paths if config.allowed_paths is not None else ["/"] * (action.path is not None)
    if not paths.is_within(path, allowed):
        raise out_of_bounds(f"That path is not allowed. Allowed paths: {', '.join(allowed) or 'none'}.")
    if config.auth.query in placed["query"]:
        raise out_of_bounds(f"The query parameter '{config.auth.query}' is set by the gateway.")

    if config.auth.field:
        placed[action.location_of(config.auth.field)][config.auth.field] = config.auth.main_secret
    query = urlencode(_pairs(placed["query"]))
    address = config.base_url + path + (f"?{query}" if query else "")
    if len(address) > _LONGEST_URL:
        raise ProbeError(
            f"The address would pass {_LONGEST_URL} characters. Send less.", code="invalid_params"
        )
    headers = {
        name: _header_value(name, value) for name, value in placed["header"].items() if value is not None
    }
    content = None
    if placed["body"] or action.method in ("POST", "PUT", "PATCH"):
        form = action.body == "form"
        headers["Content-Type"] = "application/x-www-form-urlencoded" if form else "application/json"
        content = (urlencode(_pairs(placed["body"])) if form else exact_json.dumps(placed["body"])).encode()
    return Plan(action.method, httpx.URL(address), headers, content)


def _callers_path(path: str) -> str:
    if "?" in path or "#" in path:
        raise out_of_bounds("The path cannot hold '?' or '#'. Put query values under `query`.")
    return paths.encode("/" + path.removeprefix("/"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)


def _pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, _text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def _header_value(name: str, value: Any) -> str:
    text = _text(value)
    if not re.fullmatch(r"[ -~]*", text) or text != text.strip():
        message = f"'{name}' travels in a header, so it can hold only printable ASCII, with no outer spaces."
        raise invalid(name, message)
    return text
