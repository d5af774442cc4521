"""What the pipeline does differently for probe types that need the gateway's own data."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from audit.models import Event
from probes.models import Action, Probe
from probes.outbound import Outcome
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send

if TYPE_CHECKING:
    from reach_platform.gateway.access.checks import Decision

_SPECIAL = {
    "message": f"{__name__}.message:Messaging",
    "mcp": f"{__name__}.mcp:Wrapping",
    "browser": f"{__name__}.browser:Browsing",
}


class Handling:
    def target(self, decision: "Decision") -> str:
        """Where the call goes. Raises ProbeError where that is out of bounds."""
        return decision.action.address(decision.params)

    def recipient_address(self, action: Action, params: dict[str, Any]) -> str:
        """The part of the destination that comes from the directory of people. An approval binds it."""
        return ""

    def limits(self, decision: "Decision") -> list[Limit]:
        """Further limits, which apply when the call is submitted."""
        return []

    def allowance(self, decision: "Decision") -> Problem | None:
        """In the transaction that stores the call."""
        return None

    def perform(self, call: Call, *, recorded: Event) -> Outcome:
        return send(call, call.action, call.params, recorded=recorded)


@cache
def _for_type(name: str) -> Handling:
    handling: Handling = resolve_name(_SPECIAL[name])() if name in _SPECIAL else Handling()
    return handling


def handling(probe: Probe) -> Handling:
    return _for_type(probe.type)
