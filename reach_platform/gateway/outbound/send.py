"""Turning an action into a request to the sandbox, on behalf of a call."""

from pkgutil import resolve_name
from typing import Any

from agent_reach import Caller, Request
from audit.models import Event
from probes import outbound
from probes.models import Action
from probes.sandbox.protocol import Operation
from reach_platform.gateway import tracing
from reach_platform.gateway.models import Call, Status


def send(
    call: Call,
    action: Action,
    params: dict[str, Any],
    *,
    recorded: Event,
    operation: Operation = "invoke",
    argument: Any = None,
    timeout: float | None = None,
) -> outbound.Outcome:
    user = call.user
    caller = Caller(user.username, user.department.name if user.department else None)
    request = Request(
        call_id=str(call.id),
        action=action.name,
        params=params,
        write=action.is_write and operation == "invoke",
        timeout=timeout or action.timeout_seconds,
        max_result_size=action.result_limit,
        caller=None if action.overrides else caller,
        traceparent=tracing.traceparent(call.trace_id, call.depth),
        definition=action.definition
        | ({"pin": action.pinned and action.pinned["digest"]} if action.probe.kind.pins_actions else {}),
        depth=call.depth,
        session_id=str(call.session_id),
    )

    def nested(name: str, params: dict[str, Any]) -> dict[str, Any]:
        # By name, since the pipeline that it enters imports this module.
        answer: dict[str, Any] = resolve_name("reach_platform.gateway.calls.nesting:call_from")(
            call, name, params
        )
        return answer

    return outbound.run(
        operation,
        action.probe,
        recorded=recorded,
        timeout=request.timeout,
        user=None if action.overrides else user,
        request=request,
        argument=argument,
        nested=nested,
        not_after=call.deadline if call.status == Status.RUNNING else None,
    )
