"""The steps of a call that depend on its probe's kind. Most kinds need only these defaults."""

from collections.abc import Callable
from typing import Any

from audit.append import Entry
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.accounts.models import Session
from reach_platform.gateway.models import Call

Send = Callable[[dict[str, Any]], Outcome]  # sends the call's action with these parameters


class ProbeHandler:
    def target(self, action: Action, params: dict[str, Any], session: Session) -> str:
        """Where the call goes. Raises ProbeError where that is out of bounds."""
        return action.address(params)

    def recipient_address(self, action: Action, params: dict[str, Any]) -> str:
        """The part of the destination that comes from the directory of people. An approval binds it."""
        return ""

    def limits(self, action: Action, params: dict[str, Any], session: Session) -> Entry:
        """Further quotas, which a call claims and uses when it is submitted."""
        return Entry()

    def perform(self, call: Call, send: Send) -> Outcome:
        return send(call.params)
