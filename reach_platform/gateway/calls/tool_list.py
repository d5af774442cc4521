"""The actions that a session is told about: granted, exposed to it, and not withheld."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from probes.models import Action, Probe
from reach_platform.accounts.models import Session
from reach_platform.gateway.access.checks import exposure_problem
from reach_platform.gateway.calls import flags
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.policy import catalogue


def _rows(session: Session) -> QuerySet[Action]:
    probes = session.agent.probes.filter(state=Probe.State.ACTIVE).select_related("health")
    exposed = [probe for probe in probes if not exposure_problem(probe, session.key)]
    granted = catalogue.granted(session.agent, session.user).filter(probe__in=exposed)
    for probe in exposed:
        if probe.kind.pins_actions and granted.filter(probe=probe, withheld=Action.Withheld.UNSEEN).exists():
            tool_pins.discover_tools(probe, session.user)
    return granted.filter(withheld="")


def offered(
    session: Session, *, after: str = "", limit: int | None = None, among: Iterable[int] | None = None
) -> list[Action]:
    rows = _rows(session).filter(name__gt=after)
    rows = rows if among is None else rows.filter(pk__in=among)
    return list(rows.prefetch_related("probe__health")[:limit])


def for_model(action: Action) -> dict[str, Any]:
    tool = catalogue.as_tool(action)
    return tool | {"parameters": flags.offered_with(action, tool["parameters"])}


def offered_ids(session: Session) -> list[int]:
    return list(_rows(session).order_by().values_list("pk", flat=True))
