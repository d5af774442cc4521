"""A call changes state only here, and never without its audit event."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from approvals.models import Approval
from audit.append import Conflict, Entry
from audit.chain import commit, entry_of
from audit.models import Event, Kind
from audit.redaction import Redactor
from audit.sql import Statement, db_uuid, update
from reach_platform.gateway import deliveries, notifications
from reach_platform.gateway.broker import enqueue_plan
from reach_platform.gateway.claims import Exclusive, Subject
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import REACHED_FROM, UNFINISHED, Alert, Call, Status, Turn
from reach_platform.gateway.notifications import raise_alert
from reach_platform.gateway.shaping.results import shape_outcome

ACTOR = "gateway"
NOTHING = Entry()
_RELEASE_TURNS = f"""UPDATE gateway_turn SET released_after = (SELECT seq FROM audit_head)
    WHERE call_id = %s AND released_after = {Turn.HELD}"""


def event_of(call: Call, kind: Kind, body: dict[str, Any], *, actor: str = ACTOR) -> Entry:
    """An event about a call, not yet stored."""
    return entry_of(
        kind,
        redacted(body, call.redactor),
        actor=actor,
        call_id=str(call.id),
        trace_id=call.trace_id,
        user=call.user.username,
        agent=call.agent.slug,
        probe=call.probe.slug,
    )


def record_event(call: Call, kind: Kind, body: dict[str, Any], *, actor: str) -> Event:
    return commit(event_of(call, kind, body, actor=actor))


def redacted(body: dict[str, Any], redact: Redactor) -> dict[str, Any]:
    """Only the parts that hold a caller's or a target's data: a field may share a name with our keys."""
    free = ("params", "result", "headers", "target", "reason", "utterance", "metadata", "comment", "stack")
    body = {name: redact(value) if name in free else value for name, value in body.items()}
    if error := body.get("error"):
        body["error"] = error | {"message": redact(error["message"]), "details": redact(error["details"])}
    return body


def kind_of(status: str) -> Kind:
    return Kind(f"call.{status}")


def still_in(call: Call, *statuses: Status) -> Exclusive:
    """No other process has moved it on, nor sent it back for another round of votes."""
    listed = ", ".join(f"'{status.value}'" for status in statuses)
    sql = f"SELECT id FROM gateway_call WHERE id = %s AND NOT (status IN ({listed}) AND round = %s)"
    return Exclusive(Statement(sql, [db_uuid(call.pk), call.round]), Subject.STATUS)


def transition(
    call: Call,
    status: Status,
    *,
    actor: str,
    body: dict[str, Any] | None = None,
    leaving: Sequence[Status] = (),
    along: Entry = NOTHING,
    **fields: Any,
) -> Event | None:
    """None means that the call had already moved on, and nothing was written.

    `along` is stored in the same commit. Raises Conflict if one of its claims fails.
    """
    leaving = leaving or REACHED_FROM[status]
    fields = shape_outcome(call, fields) | {"status": status.value, "updated_at": timezone.now()}
    if status == Status.SUCCEEDED and "duration_ms" in fields:
        fields["result_bytes"] = len(exact_json.dumps(fields["result"]).encode())
    outcome = {name: fields[name] for name in ("result", "headers", "error", "duration_ms") if name in fields}
    changes = [update(call, fields)]
    if call.write and status in (Status.SUCCEEDED, Status.FAILED, Status.DENIED):
        changes.append(Statement(_RELEASE_TURNS, [db_uuid(call.pk)]))
    entry = (
        along
        + Entry(changes=tuple(changes))
        + event_of(call, kind_of(status), outcome | (body or {}), actor=actor)
    )

    # A plan's worker makes most of its calls itself, and needs no telling of those.
    wakes_plan = call.plan_id and (call.on_worker or call.status != Status.RUNNING)
    has_consequences = status == Status.UNKNOWN or call.approval_id or call.undoes_id or call.agent.events
    if call.status == Status.RUNNING and not (has_consequences or wakes_plan):
        return _in_shared_commit(call, still_in(call, *leaving), entry, fields)
    with transaction.atomic(savepoint=False):
        if not Call.objects.locked().filter(pk=call.pk, status__in=leaving, round=call.round).exists():
            return None
        _set(call, fields)
        _store_consequences(call)
        if wakes_plan and status != Status.RUNNING:
            transaction.on_commit(partial(enqueue_plan, call.plan_id))
        return commit(entry)


def _set(call: Call, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(call, name, value)


def _in_shared_commit(call: Call, unmoved: Exclusive, entry: Entry, fields: dict[str, Any]) -> Event | None:
    try:
        event = commit(Entry(claims=(unmoved,)) + entry)
    except Conflict as conflict:
        if conflict.claim is not unmoved:
            raise
        return None
    _set(call, fields)
    return event


def _store_consequences(call: Call) -> None:
    if call.status in UNFINISHED:
        return
    if call.agent.events:
        deliveries.ended(call)
    if call.undoes_id and call.status == Status.SUCCEEDED:
        Call.objects.filter(pk=call.undoes_id).update(undone_by=call.pk, undoable=False)
    if call.approval_id:
        notifications.notify_requester(call)
    if call.status == Status.UNKNOWN:
        said = f"Nobody knows whether {call.action_name} for {call.user} took effect. Check the target."
        raise_alert(Alert.Kind.UNKNOWN, call.probe, said, call=call)


def end_unsent(
    call: Call, status: Status, problem: Problem, *, actor: str, body: dict[str, Any] | None = None
) -> None:
    """End a waiting or queued call together with its approval. The caller holds the call's lock."""
    if call.approval and status == Status.EXPIRED:
        call.approval.close(Approval.Status.EXPIRED)
    elif call.approval and call.approval.status == Approval.Status.PENDING:
        call.approval.close(Approval.Status.CANCELLED)
    transition(call, status, actor=actor, body=body, error=problem.as_json())
