"""Which actions an agent can name, and which of them its user may call."""

import re
from typing import Any

from django.db.models import Q, QuerySet

from probes.models import Action, Level, Probe
from probes.units import format_duration, format_size
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.policy import teams

ACTION_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_WAITS = {
    Level.CONFIRM: "Waits for the user to confirm it, signed in, before it runs.",
    Level.APPROVE: "Waits for another person's approval before it runs.",
}


def live_actions() -> QuerySet[Action]:
    live = Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE)
    return live.select_related("probe__health").defer("applied", "probe__applied")


def find_reader(name: str) -> Action | None:
    """For a snapshot or a fact, which the gateway reads whatever the grants are."""
    return live_actions().filter(name=name, effect=Action.Effect.READ).first()


def offered_to(agent: Agent) -> QuerySet[Action]:
    """Those that the agent can name, whether or not its user may call them."""
    offered = Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE, probe__agents=agent)
    for probe, names in (agent.uses or {}).items():
        offered = offered.filter(~Q(probe__slug=probe) | Q(name__in=names))
    return offered.exclude(probe__in=teams.probes_closed_to(agent))


def granted(agent: Agent, user: User) -> QuerySet[Action]:
    own = Q(own_allow=True) & grants.held_by(user, Action, "call")
    inherited = Q(own_allow=False) & grants.held_by(user, Probe, "call", on="probe")
    return offered_to(agent).filter(own | inherited).defer("applied")


def as_tool(action: Action) -> dict[str, Any]:
    kind = action.probe.kind
    bounds = (
        f"Answers within {format_duration(action.longest_seconds)}, up to {format_size(action.result_limit)}."
    )
    sentences = [
        action.description or action.title,
        *kind.limits(kind.definition(action.definition)),
        _WAITS.get(Level(action.level), ""),
        f"It runs at once if {action.auto_when}."
        if action.auto_when and action.level > Level.IMMEDIATE
        else "",
        "It is slow: you may get a call id, and fetch the result later." if action.setting("slow") else "",
        bounds,
    ]
    return {
        "name": action.name,
        "title": action.title or action.name,
        "description": " ".join(filter(None, sentences)),
        "parameters": {"properties": {}} | action.parameters | {"additionalProperties": False},
        "effect": action.effect,
        "risk": action.risks,
        "auth_level": action.level,
        "cost": (action.cost or {}) | ({"measured": action.measured} if action.measured else {}),
    }
