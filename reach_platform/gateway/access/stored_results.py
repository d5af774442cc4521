"""What an agent may have today of a result that was stored earlier."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from agent_reach import ProbeError
from probes.models import Action, Probe
from reach_platform.gateway.access.checks import revealing_parameter
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.shaping.results import shaping_for


def outcomes_today(calls: Iterable[Call]) -> list[dict[str, Any] | None]:
    """For each call, its `result`, `headers` and `error` under today's shaping, or None where they are withheld."""
    granted: dict[tuple[int, int, str], Action | None] = {}
    outcomes = []
    for call in calls:
        name = (call.agent_id, call.user_id, call.action_name)
        if name not in granted:
            resolved = catalogue.find(call.agent, call.user, call.action_name)
            granted[name] = resolved.action if resolved and resolved.granted else None
        action = granted[name]
        outcomes.append(_shaped(call, action) if action and _is_within_bounds(call, action) else None)
    return outcomes


def _shaped(call: Call, action: Action) -> dict[str, Any]:
    stored = {"result": call.result, "headers": call.headers, "error": call.error}
    shaping = shaping_for(action, call.user)
    return shaping.outcome(stored) if shaping else stored


def _is_within_bounds(call: Call, action: Action) -> bool:
    """Whether the same call could be made today, and would be hidden no less at the source."""
    probe = action.probe
    if action.pk != call.action_id or probe.pk != call.probe_id:
        return False
    keys = probe.kind.config.protection_keys
    changes = (
        _last_change(Probe, probe.pk, probe.revision, "config", keys),
        _last_change(Action, action.pk, action.revision, "definition", keys),
    )
    if any(at and at > _asked_target_at(call) for at in changes):
        return False
    try:
        action.address(call.params)
    except ProbeError as error:
        return error.code != "out_of_bounds"
    return not revealing_parameter(action, call.user, call.params)


def _asked_target_at(call: Call) -> datetime:
    if call.on_worker:
        return call.updated_at - timedelta(milliseconds=call.duration_ms or 0)
    return call.cached_at or call.created_at


@lru_cache(maxsize=4096)
def _last_change(model: Any, pk: int, revision: int, column: str, keys: tuple[str, ...]) -> datetime | None:
    """When one of `keys` in the JSON `column` last changed. `revision` keeps the cache current."""
    versions = model.history.filter(id=pk).order_by("-history_date").values_list("history_date", column)
    since, current = None, None
    for at, values in versions if keys else ():
        held = [values.get(key) or None for key in keys]
        if current is not None and held != current:
            return since
        since, current = at, held
    return None
