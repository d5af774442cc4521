"""The SQL that appends events, each together with the changes that it records."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import DatabaseError, transaction

from audit.models import Body, Event, Kind
from audit.sql.statements import Statement, insert, make, run, run_together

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


@dataclass(frozen=True)
class Entry:
    event: Event
    text: str
    changes: Sequence[Statement] = ()
    earlier: Sequence[Statement] = ()


def link(previous_hash: str, digest: str) -> str:
    return hashlib.sha256((previous_hash + digest).encode()).hexdigest()


def append(entries: Sequence[Entry], database: Any) -> None:
    """All or none, in order, so that each sees those before it. One whose first change changes no row gets no `seq`."""
    if database.vendor == "postgresql":
        earlier = [statement for entry in entries for statement in entry.earlier]  # the head is locked last
        results = run_together([*earlier, *map(_statement, entries)], database)
        places = [rows[0][:2] for rows in results[len(earlier) :]]
    else:
        with transaction.atomic(savepoint=False):  # IMMEDIATE, so this is already the only writer
            places = [*map(_append_sqlite, entries)]
    for entry, place in zip(entries, places, strict=True):
        entry.event.seq, entry.event.hash = place


def _statement(entry: Entry) -> Statement:
    event, changes = entry.event, entry.changes
    made = "AND EXISTS (SELECT FROM change0)" if changes else ""
    steps = (
        f"change{n} AS ({change.sql} {made if n else ''} RETURNING 1), " for n, change in enumerate(changes)
    )
    values = [value for change in changes for value in change.values]
    values += [
        event.digest,
        event.kind == Kind.CONFIG_CHANGED,
        entry.text,
        *(getattr(event, name) for name in _HEADER),
    ]
    return Statement(
        _APPEND_POSTGRESQL.format(changes="".join(steps), made=made),
        values,
        changes[0].locks if changes else (),
    )


def _append_sqlite(entry: Entry) -> tuple[Any, ...]:
    event = entry.event
    for statement in entry.earlier:
        make(statement)
    if not all(map(make, entry.changes[:1])):
        return None, None
    for change in entry.changes[1:]:
        make(change)
    if not (head := run(Statement("SELECT seq, hash, revision FROM audit_head", []))):
        raise DatabaseError("The audit chain has lost its head row.")
    event.seq, event.hash = head[0][0] + 1, link(head[0][1], event.digest)
    moved = [event.seq, event.hash, event.seq if event.kind == Kind.CONFIG_CHANGED else head[0][2]]
    make(Statement("UPDATE audit_head SET seq = %s, hash = %s, revision = %s", moved))
    make(insert(event))
    make(insert(Body(event=event, text=entry.text)))
    return event.seq, event.hash
