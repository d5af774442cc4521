"""Requests that no action takes: refused, and listed so that an admin can make an action of one."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from django.db import IntegrityError
from django.db.models import F
from django.utils import timezone

from agent_reach import ProbeError, binary
from audit.chain import record
from audit.models import Kind
from probes.kinds.http.config import SHAPE
from probes.models import Probe
from probes.naming import name_from
from reach_platform.accounts.models import Session
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import UnmatchedRequest
from reach_platform.via import bodies
from reach_platform.via.exchange import Incoming

_MOST_LISTED, _MOST_FIELDS = 100, 50
_WORD = re.compile(r"[A-Za-z][A-Za-z._-]{0,39}|v\d{1,2}((alpha|beta)\d)?|[a-z.]+\.k8s\.io")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.A)
_TYPES = {bool: "boolean", str: "string", dict: "object", list: "array"}


def _template(path: str) -> str:
    """Whatever is not a plain word may be an id, or a secret."""
    parts, count = [], 0
    for segment in path.strip("/").split("/")[:20]:
        count += not (is_word := not segment or bool(_WORD.fullmatch(unquote(segment))))
        parts.append(unquote(segment) if is_word else f"{{id{count if count > 1 else ''}}}")
    return f"/{'/'.join(parts)}"[:300]


def _schemas(values: dict[str, Any]) -> dict[str, Any]:
    named = [(name, value) for name, value in values.items() if _NAME.fullmatch(name) and name != SHAPE][
        :_MOST_FIELDS
    ]
    return {
        name: {} if value is None else {"type": _TYPES.get(type(value), "number")} for name, value in named
    }


def _body_keys(request: Incoming) -> tuple[dict[str, Any], dict[str, Any]]:
    """The action's keys for such a body, and the body's fields."""
    media_type = bodies.media_type_of(request)
    if not request.body:
        return {"optional_body": True} if request.method in ("POST", "PUT", "PATCH") else {}, {}
    with suppress(ProbeError):
        if media_type in (bodies.FORM, bodies.MULTIPART):
            pairs = bodies.pairs_in(request.body) if media_type == bodies.FORM else bodies.parts_in(request)
            return {"body": "form" if media_type == bodies.FORM else "multipart"}, dict(pairs)
        if media_type.endswith("json") or not media_type:
            value, keys = (
                bodies.json_in(request.body),
                {"media_type": media_type} if "+" in media_type else {},
            )
            return (
                (keys, value) if isinstance(value, dict) else (keys | {"body_from": "body"}, {"body": value})
            )
    return {"body": "raw", "body_from": "body"}, {"body": binary.encode(b"")}


def entry_for(probe: Probe, request: Incoming) -> dict[str, Any]:
    path, (keys, fields), query = _template(request.path), _body_keys(request), {}
    with suppress(ProbeError):
        query = _schemas(dict(bodies.pairs_in(request.query)))
    ids, in_body = re.findall(r"\{(\w+)}", path), _schemas(fields)
    words = "_".join(re.findall(r"[A-Za-z0-9]+", re.sub(r"\{\w+}", "one", path))[-4:])
    places = dict.fromkeys(query, "query") | {
        name: "body" for name in in_body if name != keys.get("body_from")
    }
    return keys | {
        "name": name_from(f"{probe.slug}_{request.method.lower()}_{words}"),
        "description": f"{request.method} {path}",
        "method": request.method,
        "path": path,
        "locations": {name: place for name, place in places.items() if name not in ids},
        "parameters": {
            "type": "object",
            "properties": query | in_body | _schemas(dict.fromkeys(ids, "")),
            "required": ids,
        },
    }


def mutation_entry(probe: Probe, mutation: str, params: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": _schemas(params)}
    return {
        "name": name_from(f"{probe.slug}_{mutation}"),
        "description": mutation,
        "mutation": mutation,
        "parameters": parameters,
    }


def _list(probe: Probe, entry: dict[str, Any]) -> None:
    where = {
        "method": entry.get("method", "mutation")[:10],
        "path": entry.get("path") or entry["mutation"][:300],
    }
    if probe.unmatched.filter(**where).update(count=F("count") + 1, seen_at=timezone.now(), entry=entry):
        return
    with suppress(IntegrityError):
        UnmatchedRequest.objects.create(probe=probe, entry=entry, **where)
    UnmatchedRequest.objects.filter(
        pk__in=list(probe.unmatched.values_list("pk", flat=True)[_MOST_LISTED:])
    ).delete()


def refuse(
    session: Session, request: Incoming, probe: Probe | None, entry: dict[str, Any] | None = None
) -> Problem:
    """`probe` is None where there is none, or they may call nothing of it. The answer is the same."""
    entry = entry or (entry_for(probe, request) if probe and probe.type == "http" else {})
    asked = (
        f"the mutation {entry['mutation'][:100]}"
        if "mutation" in entry
        else f"{request.method} {request.path[:300] or '/'}"
    )
    message = (
        f"No action that you are granted takes {asked}. An administrator can add one, on the probe's page."
    )
    problem = Problem(Code.UNKNOWN_ACTION, message, {"method": request.method, "path": request.path[:300]})
    body = {
        "action": entry.get("mutation") or f"{request.method} {_template(request.path)}",
        "session": str(session.pk),
    }
    about = {"user": session.user.username, "agent": session.agent.slug, "probe": probe.slug if probe else ""}
    error = {"code": str(problem.code), "message": "No action takes this request.", "details": {}}
    record(Kind.CALL_REFUSED, body | {"error": error}, actor=f"agent:{session.agent.slug}", **about)
    if probe and entry:
        _list(probe, entry)
    if request.method not in ("GET", "HEAD", "OPTIONS"):  # programs probe for what a server can do
        suspension.count_refusal(session.agent, session.user)
    return problem
