"""Turning an action into a request to the sandbox, on behalf of a call."""

import secrets
from typing import Any

from agent_reach import Caller, Request
from audit.models import Event
from probes import outbound
from probes.models import Action
from reach_platform.gateway.models import Call


def send(call: Call, action: Action, params: dict[str, Any], *, recorded: Event) -> outbound.Outcome:
    user = call.user
    caller = Caller(user.username, user.department.name if user.department else None)
    request = Request(
        call_id=str(call.id),
        action=action.name,
        params=params,
        write=action.is_write,
        timeout=action.timeout_seconds,
        max_result_size=action.result_limit,
        caller=None if action.overrides else caller,
        traceparent=f"00-{call.trace_id}-{secrets.token_hex(8)}-01",
        definition=action.definition,
    )
    return outbound.invoke(action.probe, request, recorded=recorded)
