"""The resources and prompts of wrapped servers. Each use is an ordinary read."""

import re
from typing import Any

from probes.kinds.mcp.offerings import COMPLETE, GET_PROMPT, LISTS, READ_RESOURCE, allows_template
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.policy import catalogue

_QUALIFIED = re.compile(r"(.*)#reach=([\w-]+)", re.S)
_NO_SUCH = Problem(Code.NOT_FOUND, "There is no such resource or prompt.")


def _readers(session: Session, method: str) -> list[Action]:
    today = config.latest()
    wrapped = today.once("wrapped actions", lambda: list(catalogue.live_actions().filter(probe__type="mcp")))
    return [
        action
        for action in wrapped
        if action.definition["operation"] == method and today.action(session.agent, action.name)
        if today.may_call(session.user, action)
    ]


def _read(session: Session, action: Action, params: dict[str, Any]) -> dict[str, Any] | Problem:
    """A client lists at each start and completes at each key, so these wait for room in a rate."""
    call = submit(CallRequest(session, action.name, params, via_mcp=True, is_patient=True))
    if isinstance(call, Problem):
        return call
    told = answer_as_json(call)
    if told["error"] or told["result"] is None:
        link = f" {told['approval']['url']}" if told["approval"] else ""
        error = told["error"] or {
            "code": Code.POLICY_DENIED,
            "message": f"{told['message']}{link}",
            "details": {},
        }
        return Problem(error["code"], error["message"], error["details"] | {"call_id": told["id"]})
    return dict(told["result"])


def _offering(readers: list[Action], uri: str) -> list[Action]:
    return [action for action in readers if allows_template(action.probe.kind.config, uri)]


def with_own_uris(session: Session, probe: str, value: Any) -> Any:
    """Where two servers could offer one URI, it says whose it is. A fragment leaves its scheme as it was."""
    readers = _readers(session, READ_RESOURCE)

    def qualified(item: Any) -> Any:
        if isinstance(item, list):
            return [*map(qualified, item)]
        if not isinstance(item, dict):
            return item
        shared = [
            key
            for key in ("uri", "uriTemplate")
            if isinstance(item.get(key), str)
            and any(one.probe.slug != probe for one in _offering(readers, item[key]))
        ]
        inner = {key: part if key == "structuredContent" else qualified(part) for key, part in item.items()}
        return inner | {key: f"{item[key]}#reach={probe}" for key in shared}

    return qualified(value) if any(one.probe.slug != probe for one in readers) else value


def _owner(session: Session, method: str, uri: str) -> tuple[Action, str] | None:
    named = _QUALIFIED.fullmatch(uri)
    found = _offering(_readers(session, method), named[1] if named else uri)
    found = [action for action in found if not named or action.probe.slug == named[2]]
    return (found[0], named[1] if named else uri) if len(found) == 1 else None


def _prompt(session: Session, method: str, name: str) -> tuple[Action, str] | None:
    offered = (
        (action, own)
        for action in _readers(session, method)
        for own in action.probe.kind.config.allowed_prompts
    )
    return next(((action, own) for action, own in offered if f"{action.probe.slug}_{own}" == name), None)


def _listed(session: Session, method: str) -> dict[str, Any]:
    """A server that fails is left out, so that it affects only its own."""
    items: list[dict[str, Any]] = []
    for action in _readers(session, method):
        if not isinstance(result := _read(session, action, {}), Problem):
            found, slug = result[LISTS[method]], action.probe.slug
            is_prompts = LISTS[method] == "prompts"
            items += (
                [one | {"name": f"{slug}_{one['name']}"} for one in found]
                if is_prompts
                else with_own_uris(session, slug, found)
            )
    return {LISTS[method]: items}


def serve(session: Session, method: str, params: dict[str, Any]) -> dict[str, Any] | Problem:
    if method in LISTS:
        return _listed(session, method)
    named = params["ref"] if method == COMPLETE else params
    key = "name" if method == GET_PROMPT or named.get("type") == "ref/prompt" else "uri"
    found = (_prompt if key == "name" else _owner)(session, method, named[key])
    if found is None:
        return _NO_SUCH
    action, own = found
    given = {
        name: value
        for name, value in params.items()
        if name in action.parameters["properties"] and value is not None
    }
    result = _read(
        session, action, given | ({"ref": named | {key: own}} if method == COMPLETE else {key: own})
    )
    return result if isinstance(result, Problem) else dict(with_own_uris(session, action.probe.slug, result))
