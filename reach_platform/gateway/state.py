"""A call changes state only here, and never without its audit event."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from approvals.models import Approval
from audit.chain import Unchanged, record
from audit.models import Event, Kind
from audit.redaction import Redactor
from audit.sql.statements import Statement, make, update
from reach_platform.gateway import deliveries, notifications
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import REACHED_FROM, UNFINISHED, Alert, Call, Status
from reach_platform.gateway.notifications import raise_alert
from reach_platform.gateway.shaping.results import shape_outcome


def record_event(
    call: Call,
    kind: Kind,
    body: dict[str, Any],
    *,
    actor: str,
    changes: Sequence[Statement] = (),
    earlier: Sequence[Statement] = (),
) -> Event:
    return record(
        kind,
        redacted(body, call.redactor),
        changes,
        earlier,
        actor=actor,
        call_id=str(call.id),
        trace_id=call.trace_id,
        user=call.user.username,
        agent=call.agent.slug,
        probe=call.probe.slug,
    )


def redacted(body: dict[str, Any], redact: Redactor) -> dict[str, Any]:
    """Only the parts that hold a caller's or a target's data: a field may share a name with our keys."""
    free = ("params", "result", "headers", "target", "reason", "utterance", "metadata", "comment", "stack")
    body = {name: redact(value) if name in free else value for name, value in body.items()}
    if error := body.get("error"):
        body["error"] = error | {"message": redact(error["message"]), "details": redact(error["details"])}
    return body


def kind_of(status: str) -> Kind:
    return Kind(f"call.{status}")


def transition(
    call: Call,
    status: Status,
    *,
    actor: str,
    body: dict[str, Any] | None = None,
    leaving: Sequence[Status] = (),
    earlier: Sequence[Statement] = (),
    **fields: Any,
) -> Event | None:
    """A conditional UPDATE. None means that the call had already moved on, and nothing was written."""
    fields = shape_outcome(call, fields)
    if status == Status.SUCCEEDED and "duration_ms" in fields:
        fields["result_bytes"] = len(exact_json.dumps(fields["result"]).encode())
    fields |= {"status": status.value, "updated_at": timezone.now()}
    change = update(
        call, fields, where="status", among=[state.value for state in leaving or REACHED_FROM[status]]
    )
    body = {
        name: fields[name] for name in ("result", "headers", "error", "duration_ms") if name in fields
    } | (body or {})
    owes_event = status not in UNFINISHED and call.agent.events
    # With nothing else to write, one statement does it.
    if status != Status.UNKNOWN and not (call.approval_id or call.undoes_id or owes_event):
        try:
            event = record_event(call, kind_of(status), body, actor=actor, changes=[change], earlier=earlier)
        except Unchanged:
            return None
        vars(call).update(fields)
        return event
    with transaction.atomic(savepoint=False):
        if not make(change):
            return None
        vars(call).update(fields)
        if owes_event:
            deliveries.call_ended(call)
        if status == Status.UNKNOWN:
            said = f"Nobody knows whether {call.action_name} for {call.user} took effect. Check the target."
            raise_alert(Alert.Kind.UNKNOWN, call.probe, said, call=call)
        if call.undoes_id and status == Status.SUCCEEDED:
            Call.objects.filter(pk=call.undoes_id).update(undone_by=call.pk, undoable=False)
        if call.batch_id and status not in UNFINISHED:
            transaction.on_commit(partial(send_task, "reach.advance_undo_batch", str(call.batch_id)))
        elif call.approval_id and status not in UNFINISHED:
            notifications.notify_requester(call)
        return record_event(call, kind_of(status), body, actor=actor, earlier=earlier)


def end_unsent(
    call: Call, status: Status, problem: Problem, *, actor: str, body: dict[str, Any] | None = None
) -> None:
    """End a waiting or queued call together with its approval. The caller holds the call's lock."""
    if call.approval and status == Status.EXPIRED:
        call.approval.close(Approval.Status.EXPIRED)
    elif call.approval and call.approval.status == Approval.Status.PENDING:
        call.approval.close(Approval.Status.CANCELLED)
    transition(call, status, actor=actor, body=body, error=problem.as_json())
