"""Appending to the chain."""

import hashlib
from typing import Any

from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from agent_reach import exact_json
from audit import mirror
from audit.models import Body, Checkpoint, Event, Head, Kind
from audit.signing import sign

# One statement, so that no Python runs between taking the head's lock and writing the event.
_APPEND_POSTGRESQL = """
WITH head AS (
    UPDATE audit_head SET seq = seq + 1, hash = encode(sha256(convert_to(hash || %(digest)s, 'UTF8')), 'hex')
    RETURNING seq, hash
), body AS (
    INSERT INTO audit_body (event_id, text) SELECT seq, %(text)s FROM head
)
INSERT INTO audit_event (seq, hash, digest, format, at, kind, actor, call_id, trace_id, "user", agent, probe)
SELECT seq, hash, %(digest)s, %(format)s, %(at)s, %(kind)s, %(actor)s, %(call_id)s, %(trace_id)s,
       %(user)s, %(agent)s, %(probe)s
FROM head RETURNING seq, hash
"""


def link(previous_hash: str, digest: str) -> str:
    return hashlib.sha256((previous_hash + digest).encode()).hexdigest()


def record(
    kind: Kind,
    body: dict[str, Any],
    *,
    actor: str,
    call_id: str = "",
    trace_id: str = "",
    user: str = "",
    agent: str = "",
    probe: str = "",
) -> Event:
    """Append one event within the caller's transaction, if there is one.

    The head stays locked until that commits, so lock other rows first and record last.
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
    append(event, text)
    transaction.on_commit(lambda: mirror.append(event.as_json(body)))
    return event


def _append_postgresql(event: Event, text: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            _APPEND_POSTGRESQL, event.header() | {"at": event.at, "digest": event.digest, "text": text}
        )
        row = cursor.fetchone()
    if row is None:
        raise DatabaseError("The audit chain has lost its head row.")
    event.seq, event.hash = row


def _append_sqlite(event: Event, text: str) -> None:
    # Transactions are IMMEDIATE, so this one is already the only writer.
    with transaction.atomic(savepoint=False):
        head = Head.objects.first()
        if head is None:
            raise DatabaseError("The audit chain has lost its head row.")
        event.seq, event.hash = head.seq + 1, link(head.hash, event.digest)
        Head.objects.update(seq=event.seq, hash=event.hash)
        event.save(force_insert=True)
        Body.objects.create(event=event, text=text)


def sign_head() -> None:
    head = Head.objects.get()
    if head.seq == 0 or Checkpoint.objects.filter(seq=head.seq).exists():
        return
    checkpoint = Checkpoint(seq=head.seq, hash=head.hash)
    checkpoint.signature = sign("checkpoint", checkpoint.signed_text())
    Checkpoint.objects.bulk_create([checkpoint], ignore_conflicts=True)
    mirror.append({"seq": checkpoint.seq, "hash": checkpoint.hash, "signature": checkpoint.signature})
