"""Which actions an agent can name, and which of them its user may call."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import (
    BigIntegerField,
    BooleanField,
    CharField,
    DateTimeField,
    ExpressionWrapper,
    Q,
    QuerySet,
    Subquery,
)
from django.utils import timezone

from audit.models import Head
from audit.sql.prepared import Prepared, Slot
from probes.models import Action, Level, Probe
from probes.units import format_duration, format_size
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models import Suspension

ACTION_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_WAITS = {
    Level.CONFIRM: "Waits for the user to confirm it, signed in, before it runs.",
    Level.APPROVE: "Waits for another person's approval before it runs.",
}


@dataclass(frozen=True)
class ResolvedAction:
    action: Action
    granted: bool
    revision: int  # the number of the audit event that last changed any configuration
    suspended_until: datetime | None = None


@Prepared
def _listed() -> QuerySet[Any]:
    """One query, so that the action, its grants and the revision are read at the same moment."""
    agent, user = Slot("agent", BigIntegerField), Slot("user", BigIntegerField)
    own = Q(own_allow=True) & grants.held_by(user, Action, "call")
    inherited = Q(own_allow=False) & grants.held_by(user, Probe, "call", on="probe")
    suspended = Suspension.objects.filter(agent=agent, user=user, until__gt=Slot("now", DateTimeField))
    return (
        Action.objects.filter(name=Slot("name", CharField), is_active=True)
        .filter(probe__state=Probe.State.ACTIVE.value, probe__agents=agent)
        .select_related("probe__standing")
        .defer("applied", "probe__applied")
        .annotate(granted=ExpressionWrapper(own | inherited, BooleanField()))
        .annotate(seen=Subquery(Head.objects.values("revision")[:1]))
        .annotate(suspended=Subquery(suspended.values("until")[:1]))
        .order_by()
    )


def find(agent: Agent, user: User, name: str) -> ResolvedAction | None:
    if not ACTION_NAME.fullmatch(name):
        return None
    action = _listed.first(agent=agent.pk, user=user.pk, name=name, now=timezone.now())
    return action and ResolvedAction(action, action.granted, action.seen or 0, action.suspended)


@Prepared
def _reader() -> QuerySet[Any]:
    live = Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE.value)
    named = live.filter(name=Slot("name", CharField), effect=Action.Effect.READ.value)
    return named.select_related("probe__standing").defer("applied", "probe__applied").order_by()


def find_reader(name: str) -> Action | None:
    """For a snapshot or a fact, which the gateway reads whatever the grants are."""
    return _reader.first(name=name)


def granted(agent: Agent, user: User) -> QuerySet[Action]:
    own = Q(own_allow=True) & grants.among_held(user, Action, "call")
    inherited = Q(own_allow=False) & grants.among_held(user, Probe, "call", on="probe")
    return Action.objects.filter(
        own | inherited, is_active=True, probe__state=Probe.State.ACTIVE, probe__agents=agent
    ).defer("applied")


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
