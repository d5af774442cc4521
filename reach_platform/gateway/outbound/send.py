"""Turning an action into a request to the sandbox, on behalf of a call."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from agent_reach import Request
from audit import telemetry
from audit.models import Event
from probes import outbound
from probes.kinds.mcp import pins
from probes.kinds.undo import Blocker, no_longer_undoable
from probes.models import Action
from probes.sandbox.protocol import Operation
from reach_platform.gateway import tracing, waiting
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Status, UndoRecord
from reach_platform.gateway.outbound import packs
from reach_platform.gateway.outbound.relay import Relay
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.callers import caller_for
from reach_platform.gateway.shaping.hidden_fields import hidden_from

NestedCall = Callable[[Call, str, dict[str, Any]], dict[str, Any]]
_submit_nested: NestedCall


def set_nested_call_handler(handler: NestedCall) -> None:
    """A probe's code can call back into the pipeline, which is above this layer. The app hands it down at start."""
    global _submit_nested
    _submit_nested = handler


def send(
    call: Call,
    action: Action,
    params: dict[str, Any],
    *,
    recorded: Event,
    operation: Operation = "invoke",
    argument: Any = None,
    timeout: float | None = None,
    as_fact: bool = False,
    note: Any = None,
    before_sending: Callable[[], None] = lambda: None,
) -> outbound.Outcome:
    user, restores = call.user, call.restores and action.pk == call.action_id
    restore = UndoRecord.content_of(call.undoes_id).get("restore") if restores else None
    if restores and not restore:  # without its record, this would be the original write again
        return outbound.Outcome(None, Problem.of(no_longer_undoable(Blocker.NOT_KEPT)).as_json(), "", 0, True)
    if action.probe_id != call.probe_id and teams.are_apart(
        teams.owners_of(call.probe), teams.owners_of(action)
    ):
        problem = Problem(Code.PERMISSION_DENIED, f"{action} belongs to another team.")
        return outbound.Outcome(None, problem.as_json(), "", 0, True)
    span_id = tracing.target_span_id(call.depth)
    request = Request(
        call_id=str(call.id),
        action=action.name,
        params=params,
        write=action.is_write and operation == "invoke",
        timeout=timeout or action.timeout_seconds,
        max_result_size=action.result_limit,
        caller=None if action.overrides else caller_for(action, user),
        traceparent=f"00-{call.trace_id}-{span_id}-01",
        definition=action.definition | ({"pin": pins.essence(action.pinned)} if action.pinned else {}),
        depth=call.depth,
        session_id=str(call.session_id),
        keep_undo=action.derives_undo and not call.undoes_id,
        restore=restore,
        **(hidden_from(user, action) if action.pk == call.action_id else {}),
        as_fact=as_fact,
        time_zone=user.zone.key,
        note=note,
    )

    needs_pack = action.probe.type == "git" and action.is_write and operation != "observe"
    with (
        telemetry.child_span(f"target {action.name}", kind="CLIENT", span_id=span_id) as span,
        packs.at_hand(call) if needs_pack else nullcontext(),
    ):
        outcome = outbound.run(
            operation,
            action.probe,
            recorded=recorded,
            timeout=request.timeout,
            user=None if action.overrides else user,
            request=request,
            argument=argument,
            nested=partial(_submit_nested, call),
            before_sending=before_sending,
            watcher=Relay(call) if action.pk == call.action_id and call.status == Status.RUNNING else None,
            not_after=call.deadline if call.status == Status.RUNNING else None,
        )
        attributes = {"reach.probe": action.probe.slug, "http.response.status_code": outcome.status}
        telemetry.describe(span, attributes, error=(outcome.error or {}).get("code"))
    # The signal that stops the gateway may also have ended a program that the probe runs.
    return replace(outcome, callers_fault=True) if outcome.error and waiting.stopping.is_set() else outcome
