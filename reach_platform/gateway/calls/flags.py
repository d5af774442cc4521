"""Arguments that a model gives beside an action's parameters, since it can set neither a header nor a field."""

from dataclasses import replace
from typing import Any

from probes.models import Action
from probes.units import seconds
from reach_platform.gateway.access.request import CallRequest

AGAIN, FRESH = "reach_again", "reach_fresh"
_DESCRIPTIONS = {
    AGAIN: "Only if the user wants this done a second time, the same as before. They must confirm it.",
    FRESH: "Ask the system itself, in place of an answer from the cache.",
}


def offered_with(action: Action, schema: dict[str, Any]) -> dict[str, Any]:
    """The action's schema, with the flag that can change what a call to it does."""
    if action.is_write:
        name, applies = AGAIN, action.dedupe_seconds
    else:
        name, applies = FRESH, action.probe.kind.cacheable and seconds(action.setting("cache_ttl"))
    flag = {name: {"type": "boolean", "description": _DESCRIPTIONS[name]}} if applies else {}
    return schema | {"properties": schema["properties"] | flag}


def taken_from_params(request: CallRequest) -> CallRequest:
    """A flag that is not a boolean or null stays among the parameters, which are then refused."""
    given = {
        name: request.params[name]
        for name in request.params.keys() & {AGAIN, FRESH}
        if isinstance(request.params[name], bool | None)
    }
    if not given:
        return request
    params = {name: value for name, value in request.params.items() if name not in given}
    return replace(
        request, params=params, again=bool(given.get(AGAIN)), fresh=bool(request.fresh or given.get(FRESH))
    )
