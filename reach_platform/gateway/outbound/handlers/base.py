"""The steps of a call that depend on its probe's kind. Most kinds need only these defaults."""

from typing import Any

from audit.models import Event
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.policy.decision import Decision


class ProbeHandler:
    def target(self, decision: Decision) -> str:
        """Where the call goes. Raises ProbeError where that is out of bounds."""
        return decision.action.address(decision.params)

    def recipient_address(self, action: Action, params: dict[str, Any]) -> str:
        """The part of the destination that comes from the directory of people. An approval binds it."""
        return ""

    def limits(self, decision: Decision) -> list[Limit]:
        """Further limits, which apply when the call is submitted."""
        return []

    def allowance(self, decision: Decision) -> Problem | None:
        """In the transaction that stores the call."""
        return None

    def perform(self, call: Call, *, recorded: Event) -> Outcome:
        return send(call, call.action, call.params, recorded=recorded)
