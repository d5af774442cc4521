"""Appending to the chain."""

import hashlib
from collections.abc import Sequence
from typing import Any

from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from agent_reach import exact_json
from audit import mirror, telemetry
from audit.models import Body, Event, Head, Kind
from audit.signing import sign
from audit.sql.statements import Statement, insert, insert_many, make, run

_HEADER = ("format", "at", "kind", "actor", "call_id", "trace_id", "user", "agent", "probe", "digest")
# One statement, so that no Python runs between taking the head's lock and writing the event.
_APPEND_POSTGRESQL = f"""
WITH {{changes}} head AS (
    UPDATE audit_head SET seq = seq + 1, hash = encode(sha256(convert_to(hash || %s, 'UTF8')), 'hex'),
        revision = CASE WHEN %s THEN seq + 1 ELSE revision END
    WHERE true {{made}} RETURNING seq, hash
), body AS (
    INSERT INTO audit_body (event_id, text) SELECT seq, %s FROM head
), event AS (
    INSERT INTO audit_event (seq, hash, "{'", "'.join(_HEADER)}")
    SELECT seq, hash, {", ".join(["%s"] * len(_HEADER))} FROM head
)
-- Without the head row this divides by zero, which undoes the changes.
SELECT seq, hash, 1 / (SELECT count(*) FROM (SELECT FROM audit_head LIMIT 1) present) FROM (SELECT) one LEFT JOIN head ON true
"""


class Unchanged(Exception):
    pass


def link(previous_hash: str, digest: str) -> str:
    return hashlib.sha256((previous_hash + digest).encode()).hexdigest()


def _publish(entries: list[dict[str, Any]]) -> None:
    mirror.append(*entries)
    telemetry.export_events(entries)


def record(
    kind: Kind,
    body: dict[str, Any],
    changes: Sequence[Statement] = (),
    /,
    *,
    actor: str,
    call_id: str = "",
    trace_id: str = "",
    user: str = "",
    agent: str = "",
    probe: str = "",
) -> Event:
    """Append one event within the caller's transaction, if there is one.

    The head stays locked until that commits, so lock other rows first and record last. `changes` are made
    together with the event. If the first changes no row, nothing is done, and this raises Unchanged.
    """
    event = Event(
        at=timezone.now(),
        kind=kind.value,
        actor=actor,
        call_id=call_id,
        trace_id=trace_id,
        user=user,
        agent=agent,
        probe=probe,
    )
    text = exact_json.canonical(body)
    event.digest = sign("event", event.signed_text(text))
    append = _append_postgresql if connection.vendor == "postgresql" else _append_sqlite
    if not append(event, text, changes):
        raise Unchanged
    transaction.on_commit(lambda: _publish([event.as_json(body)]))
    return event


def record_many(kind: Kind, entries: Sequence[tuple[dict[str, Any], dict[str, str]]], *, actor: str) -> None:
    """As `record`, for bodies and their subjects by the thousand. Every call waits while the head is locked."""
    if not entries:
        return
    events = [Event(at=timezone.now(), kind=kind.value, actor=actor, **subjects) for _, subjects in entries]
    texts = [exact_json.canonical(body) for body, _ in entries]
    for event, text in zip(events, texts, strict=True):
        event.digest = sign("event", event.signed_text(text))
    with transaction.atomic(savepoint=False):
        head = Head.objects.select_for_update().get()
        for event in events:
            event.seq, event.hash = head.seq, head.hash = head.seq + 1, link(head.hash, event.digest)
        head.revision = head.seq if kind == Kind.CONFIG_CHANGED else head.revision
        head.save()
        insert_many(events)
        insert_many([Body(event_id=event.seq, text=text) for event, text in zip(events, texts, strict=True)])
    transaction.on_commit(
        lambda: _publish([e.as_json(body) for e, (body, _) in zip(events, entries, strict=True)])
    )


def _append_postgresql(event: Event, text: str, changes: Sequence[Statement]) -> bool:
    made = "AND EXISTS (SELECT FROM change0)" if changes else ""
    steps = (
        f"change{n} AS ({change.sql} {made if n else ''} RETURNING 1), " for n, change in enumerate(changes)
    )
    sql = _APPEND_POSTGRESQL.format(changes="".join(steps), made=made)
    values = [value for change in changes for value in change.values]
    values += [
        event.digest,
        event.kind == Kind.CONFIG_CHANGED,
        text,
        *(getattr(event, name) for name in _HEADER),
    ]
    [(event.seq, event.hash, _)] = run(Statement(sql, values, changes[0].lock if changes else ""))
    return event.seq is not None


def _append_sqlite(event: Event, text: str, changes: Sequence[Statement]) -> bool:
    # Transactions are IMMEDIATE, so this one is already the only writer.
    with transaction.atomic(savepoint=False):
        if not all(map(make, changes)):
            return False
        if not (head := run(Statement("SELECT seq, hash, revision FROM audit_head", []))):
            raise DatabaseError("The audit chain has lost its head row.")
        event.seq, event.hash = head[0][0] + 1, link(head[0][1], event.digest)
        moved = [event.seq, event.hash, event.seq if event.kind == Kind.CONFIG_CHANGED else head[0][2]]
        make(Statement("UPDATE audit_head SET seq = %s, hash = %s, revision = %s", moved))
        make(insert(event))
        make(insert(Body(event=event, text=text)))
    return True
