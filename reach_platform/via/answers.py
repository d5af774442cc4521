"""From a call to the answer that its program would have got from the target."""

import re
from typing import Any
from urllib.parse import unquote_plus

import httpx
from django.conf import settings

from agent_reach import binary, exact_json
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.via import routes
from reach_platform.via.exchange import Reply, refusal

PENDING = "pending_approval"
_OWN_HEADERS = {"content-length", "content-type", "content-encoding", "transfer-encoding", "connection"}


def unfinished(call: Call) -> Problem:
    details = {"call_id": str(call.pk)}
    if call.status != Status.PENDING_APPROVAL or not call.approval:
        return Problem(
            Code.TIMEOUT, "This is still running. Send the same request again to get its answer.", details
        )
    message = (
        f"This waits for a person's approval: {call.approval.url} It still runs if it is approved. Send the same "
        f"request again to get its answer. To cancel it, use that page, or POST /api/v1/calls/{call.pk}/cancel."
    )
    return Problem(PENDING, message, details | {"url": call.approval.url})


def _body(value: Any, head: dict[str, Any]) -> tuple[bytes, str]:
    media_type = head["media_type"]
    if value is None:
        return b"", media_type
    if head["form"] == "bytes" and binary.is_encoded(value):
        return binary.decode(value), media_type
    text = value if head["form"] == "text" and isinstance(value, str) else exact_json.dumps(value)
    return text.encode(errors="replace"), re.sub(r"(?i)charset=[^;]+", "charset=utf-8", media_type)


def _through_gateway(call: Call, link: str, *, rewrites: bool) -> str | None:
    """None for a link that leads elsewhere."""
    try:
        url = httpx.URL(call.http["url"]).join(link)
    except (httpx.InvalidURL, ValueError):
        return None
    config = call.probe.kind.config
    if (path := routes.path_below(call.probe, url)) is None:
        return None
    own = (config.auth.query, config.auth.field)
    query = "&".join(
        pair for pair in url.query.decode().split("&") if unquote_plus(pair.partition("=")[0]) not in own
    )
    base = f"{settings.REACH_PUBLIC_URL}/via/{call.probe.slug}" if rewrites else config.base_url
    return f"{base}{path}{'?' * bool(query)}{query}"


def _links(call: Call, asked_for: dict[str, str], *, rewrites: bool) -> dict[str, str]:
    """One that leads elsewhere may be signed, and passes only if `response_headers` names its header."""
    links, shaping, found = call.http.get("links", {}), shaping_for(call.action, call.user), {}
    links = shaping.outcome({"headers": links})["headers"] if shaping else links
    if location := links.get("location"):
        found["location"] = _through_gateway(call, location, rewrites=rewrites) or asked_for.get(
            "location", ""
        )
    kept = [
        f"<{moved or link}>{rest.rstrip(', ')}"
        for link, rest in re.findall(r"<([^>]*)>([^<]*)", links.get("link", ""))
        if (moved := _through_gateway(call, link, rewrites=rewrites)) or "link" in asked_for
    ]
    return {name: value for name, value in (found | {"link": ", ".join(kept)}).items() if value}


def reply_to(call: Call, *, rewrites_links: bool) -> Reply:
    """Under today's grant and shaping."""
    own = {"Reach-Call-Id": str(call.pk)} | ({"Reach-Repeated": "true"} if call.repeated else {})
    if not call.has_ended:
        return refusal(problem := unfinished(call), own, status=403 if problem.code == PENDING else 504)
    told, head = answer_as_json(call), call.http
    error = told["error"]
    if error and not (head and call.status == Status.FAILED and _is_targets_own(error, head)):
        return refusal(Problem(**error), own)
    if head is None or (not error and told["result"] is None and call.result is not None):
        return refusal(
            Problem(Code.PERMISSION_DENIED, told["message"] or "The answer is no longer kept."), own
        )
    body, media_type = _body(error["details"]["body"] if error else told["result"], head)
    if "exact" in head and told["result"] == call.result:
        body, media_type = binary.decode(head["exact"]), head["media_type"]
    headers = {
        name.lower(): value for name, value in told["headers"].items() if name.lower() not in _OWN_HEADERS
    }
    headers |= _links(call, headers, rewrites=rewrites_links) | (
        {"content-type": media_type} if media_type else {}
    )
    return Reply(head["status"], body, headers | own)


def _is_targets_own(error: dict[str, Any], head: dict[str, Any]) -> bool:
    """An error's long body is not kept whole, and a part must not pass for the answer under a 2xx."""
    body = error["details"].get("body")
    is_whole = not isinstance(body, str) or not body.endswith(("…", "(too large to show)"))
    return (
        error["details"].get("status") == head["status"]
        and "body" in error["details"]
        and (is_whole or head["status"] >= 300)
    )
