"""A wrapped server's tool definitions: kept as first seen, and withheld when they change."""

import time
from typing import Any

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes import outbound
from probes.kinds.mcp import pins
from probes.models import Action, Probe
from reach_platform.accounts.models import User
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.models import Alert
from reach_platform.gateway.notifications import raise_alert

GATEWAY = Actor("gateway")
_PAUSE_AFTER_FAILURE = 5
_failed_at: dict[tuple[int, int], float] = {}


def discover_tools(probe: Probe, user: User) -> None:
    """On first use, since applying a manifest contacts no target. A server that is down is not hammered."""
    known = (probe.pk, probe.revision)
    if time.monotonic() - _failed_at.get(
        known, -_PAUSE_AFTER_FAILURE
    ) >= _PAUSE_AFTER_FAILURE and not compare(probe, user=user):
        _failed_at[known] = time.monotonic()


def compare(probe: Probe, *, user: User | None = None, timeout: float = 15) -> bool:
    """False where the server did not answer."""
    target = probe.kind.boundary()["Target"]
    requested = record(Kind.TOOLS_REQUESTED, {"target": target}, actor=GATEWAY.label, probe=probe.slug)
    outcome = outbound.run("discover", probe, recorded=requested, timeout=timeout, user=user)
    if outcome.error:
        return False
    with changing(GATEWAY) as changes:
        for action in probe.actions.filter(is_active=True):
            if probe.kind.is_pinned(action.defined):
                _compare_tool(action, outcome.result.get(action.definition["operation"]), changes)
    return True


def _compare_tool(action: Action, seen: dict[str, Any] | None, changes: Changes) -> None:
    if seen and action.pinned is None and "fault" not in seen:
        _accept_definition(action, seen, changes)
        return
    same = bool(seen and action.pinned and pins.is_same(seen, action.pinned))
    if seen and same and seen.keys() - action.pinned.keys():  # a part that is seen for the first time
        _accept_definition(action, seen | action.pinned, changes)
    withheld = (
        "" if same else Action.Withheld.CHANGED if seen and "fault" not in seen else Action.Withheld.MISSING
    )
    if (action.withheld, action.offered) == (withheld, offered := None if same else seen):
        return
    changes.watch(action)
    action.withheld, action.offered = withheld, offered
    action.save()
    if withheld:
        said = f"{action} is withheld. {(seen and seen.get('fault')) or action.get_withheld_display()}"
        raise_alert(Alert.Kind.DEFINITION, action.probe, said)


def _accept_definition(action: Action, seen: dict[str, Any], changes: Changes) -> None:
    changes.watch(action)
    earlier = action.pinned or {"description": "", "parameters": {"type": "object", "properties": {}}}
    for key in ("description", "parameters"):  # what a person wrote in their place stays
        if getattr(action, key) == earlier[key]:
            setattr(action, key, seen[key])
        if action.applied and action.applied.get(key) == earlier[key]:
            action.applied[key] = seen[key]
    action.pinned, action.offered, action.withheld = seen, None, ""
    action.save()


def accept(action: Action, *, digest: str, actor: Actor) -> bool:
    """False unless `digest` is that of the definition now on offer, so that nobody accepts one unseen."""
    with changing(actor) as changes:
        action.refresh_from_db()
        if action.withheld != Action.Withheld.CHANGED or action.offered["digest"] != digest:
            return False
        _accept_definition(action, action.offered, changes)
        if not action.probe.actions.filter(is_active=True).exclude(withheld="").exists():
            action.probe.alerts.filter(kind=Alert.Kind.DEFINITION).update(is_open=False)
    return True
