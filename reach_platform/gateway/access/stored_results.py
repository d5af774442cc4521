"""What an agent may have today of a result that was stored earlier."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from agent_reach import ProbeError
from probes.models import Action, Probe
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import revealing_parameter
from reach_platform.gateway.models import Call
from reach_platform.gateway.shaping.results import shaping_for


def outcomes_today(calls: Sequence[Call]) -> list[dict[str, Any] | None]:
    """For each call, its `result`, `headers` and `error` under today's shaping, or None where they are withheld."""
    if not calls:
        return []
    today = config.latest()
    return [_outcome_under(today, call) for call in calls]


def _outcome_under(today: config.Config, call: Call) -> dict[str, Any] | None:
    action = today.action(call.agent, call.action_name)
    if action and today.may_call(call.user, action) and _is_within_bounds(call, action):
        return _shaped(call, action)
    return None


def may_read_whole(call: Call, action_name: str) -> bool:
    """Whether the call's agent and user may call that action today, and are hidden nothing of its results."""
    today = config.latest()
    action = today.action(call.agent, action_name)
    if action is None or not today.may_call(call.user, action):
        return False
    return not (shaping_for(action, call.user) or _protection_changed(action, since=call.created_at))


def _shaped(call: Call, action: Action) -> dict[str, Any]:
    stored = {"result": call.result, "headers": call.headers, "error": call.error}
    shaping = shaping_for(action, call.user)
    return shaping.outcome(stored) if shaping else stored


def _is_within_bounds(call: Call, action: Action) -> bool:
    """Whether the same call could be made today, and would be hidden no less at the source."""
    if action.pk != call.action_id or action.probe_id != call.probe_id:
        return False
    if _protection_changed(action, since=_asked_target_at(call)):
        return False
    try:
        action.address(call.params)
    except ProbeError as error:
        return error.code != "out_of_bounds"
    return not revealing_parameter(action, call.user, call.params)


def _protection_changed(action: Action, *, since: datetime) -> bool:
    """What a probe hides at the source cannot be taken out of an old answer."""
    probe = action.probe
    keys = probe.kind.config.protection_keys
    changes = (
        _last_change(Probe, probe.pk, probe.revision, "config", keys),
        _last_change(Action, action.pk, action.revision, "definition", keys),
    )
    return any(at and at > since for at in changes)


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
