"""Calls to a wrapped MCP server."""

from pkgutil import resolve_name

from audit.models import Event
from probes.outbound import Outcome
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.handlers import Handling


class Wrapping(Handling):
    def perform(self, call: Call, *, recorded: Event) -> Outcome:
        outcome = super().perform(call, recorded=recorded)
        if outcome.error and outcome.error["details"].get("reason") == "withheld":
            # By name, since changing configuration rests on the pipeline that imports this.
            resolve_name("reach_platform.gateway.config.tool_pins:compare")(call.probe, user=call.user)
        return outcome
