"""From an action and its parameters to the exact request, before any credential is added."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus

import httpx

from agent_reach import ProbeError, binary, exact_json
from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.http import paths
from probes.kinds.http.config import MEDIA_TYPE, HttpAction, HttpConfig
from probes.kinds.http.styles import Encode, pairs_of, text_of
from probes.kinds.values import bytes_of

_LONGEST_URL = 8000
# Only a form may write a space as +. In an address, some servers keep the +.
_percent_encoded = partial(quote, safe="")


@dataclass(frozen=True)
class Plan:
    method: str
    url: httpx.URL
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | None = None


def _graphql_plan(config: HttpConfig, action: HttpAction, params: dict[str, Any]) -> Plan:
    from probes.kinds.http import graphql  # its library is slow to load

    if config.graphql is None:
        raise out_of_bounds("This probe no longer has `graphql`. Tell an administrator.")
    body = graphql.mutation_body(action.mutation, params) if action.mutation else graphql.query_body(params)
    url = httpx.URL(config.base_url + paths.encode(config.graphql))
    return Plan("POST", url, {"Content-Type": "application/json"}, exact_json.dumps(body).encode())


def plan(config: HttpConfig, action: HttpAction, params: dict[str, Any]) -> Plan:
    if action.is_graphql:
        return _graphql_plan(config, action, params)
    placed: dict[str, dict[str, Any]] = {"path": {}, "query": {}, "header": {}, "body": {}}
    if action.path is None:
        path = checked = _callers_path(params["path"])
        placed["query"] = params.get("query", {}) | action.fixed
    else:
        for name, value in (params | action.fixed).items():
            placed[action.location_of(name)][name] = value
        path, checked = _path(action, placed["path"])

    # A declared action is bounded by its own path; `ID_get` has nothing but the list.
    allowed = config.allowed_paths if config.allowed_paths is not None else ["/"] * (action.path is not None)
    if not paths.is_within(checked, allowed):
        raise out_of_bounds(f"That path is not allowed. Allowed paths: {', '.join(allowed) or 'none'}.")
    # Many servers run a mutation that comes by GET, or in any action whose path happens to lead there.
    if config.graphql and paths.is_within(checked.casefold(), [config.graphql.casefold()]):
        raise out_of_bounds("That path is for GraphQL, which has actions of its own.")
    if config.auth.query in dict(_pairs(action, placed["query"])):
        raise out_of_bounds(f"The query parameter '{config.auth.query}' is set by the gateway.")

    if config.auth.field:
        placed[action.location_of(config.auth.field)][config.auth.field] = config.auth.main_secret
    query = _urlencoded(action, placed["query"], _percent_encoded)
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
    omissible = action.body == "none" or action.body_from or action.optional_body
    expected = action.method in ("POST", "PUT", "PATCH", "QUERY") and not omissible
    if not (placed["body"] or expected):
        return Plan(action.method, httpx.URL(address), headers)
    media_type, content = _body(action, placed["body"])
    return Plan(
        action.method,
        httpx.URL(address),
        headers | {"Content-Type": action.media_type or media_type},
        content,
    )


def _path(action: HttpAction, values: dict[str, Any]) -> tuple[str, str]:
    """As it is sent, and with encoded slashes read as separators, which is how some servers read them."""
    sent, separated = {}, {}
    for name in action.path_names:
        value, style = values[name], action.styles.get(name)
        paths.check_value(name, text_of(value, style), slashes=name in action.slashes)
        separated[name] = text_of(value, style, quote)
        kept = action.slashes.get(name) == "keep"
        sent[name] = separated[name] if kept else text_of(value, style, _percent_encoded)
    return paths.fill(action.path or "", sent), paths.fill(action.path or "", separated)


def _body(action: HttpAction, values: dict[str, Any]) -> tuple[str, bytes]:
    name = action.body_from or ""
    whole = values.pop(name, {})
    if action.body == "raw":
        if binary.is_encoded(whole):
            return _media_type(name, whole), bytes_of(name, whole)
        if not isinstance(whole, str):
            raise invalid(name, f"{name}: give text, or bytes as {{base64, media_type}}.")
        return "text/plain; charset=utf-8", whole.encode()
    if action.body in ("json", "none"):
        named = {action.sent_as.get(name, name): value for name, value in values.items()}
        return "application/json", exact_json.dumps(
            whole | named if isinstance(whole, dict) else whole
        ).encode()
    if not isinstance(whole, dict):
        raise invalid(name, "A form's body must be an object.")
    if action.body == "multipart" and (parts := _parts(action, whole | values)):
        encoded = httpx.Request("POST", "", files=parts)
        return encoded.headers["Content-Type"], encoded.read()
    return "application/x-www-form-urlencoded", _urlencoded(action, whole | values, quote_plus).encode()


def _parts(action: HttpAction, values: dict[str, Any]) -> list[tuple[str, Any]]:
    parts, fields = list[tuple[str, Any]](), {}
    for name, value in values.items():
        files = value if isinstance(value, list) else [value]
        if not all(map(binary.is_encoded, files)):
            fields[name] = value
            continue
        for file in files:
            media_type = _media_type(name, file, action.part_types.get(name))
            part = (str(file.get("filename") or name), bytes_of(name, file), media_type)
            parts.append((action.sent_as.get(name, name), part))
    types = {action.sent_as.get(name, name): media_type for name, media_type in action.part_types.items()}
    return [(name, (None, text, types.get(name))) for name, text in _pairs(action, fields)] + parts


def _media_type(name: str, value: dict[str, Any], default: str | None = None) -> str:
    media_type = str(value.get("media_type") or default or binary.UNKNOWN_TYPE)
    if not re.fullmatch(MEDIA_TYPE, _header_value(name, media_type).partition(";")[0]):
        raise invalid(name, f"{name}: `media_type` must look like application/pdf.")
    return media_type


def _urlencoded(action: HttpAction, values: dict[str, Any], encode: Encode) -> str:
    return "&".join(map("=".join, _pairs(action, values, encode)))


def _callers_path(path: str) -> str:
    if "?" in path or "#" in path:
        raise out_of_bounds("The path cannot hold '?' or '#'. Put query values under `query`.")
    return paths.encode("/" + path.removeprefix("/"))


def _pairs(action: HttpAction, values: dict[str, Any], encode: Encode = str) -> list[tuple[str, str]]:
    taken = {action.sent_as.get(name, name) for name in values}
    pairs = list[tuple[str, str]]()
    for name, value in values.items():
        style = action.styles.get(name)
        if style == "spread" and isinstance(value, dict) and (clash := taken & value.keys() - {name}):
            raise invalid(name, f"'{name}' cannot hold '{min(clash)}', which is sent on its own.")
        pairs += pairs_of(action.sent_as.get(name, name), value, style, encode)
    return pairs


def fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable() and text == text.strip()


def _header_value(name: str, text: str) -> str:
    if not fits_header(text):
        message = f"'{name}' travels in a header, so it can hold only printable ASCII, with no outer spaces."
        raise invalid(name, message)
    return text
