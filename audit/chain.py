"""Appending to the chain."""

from collections.abc import Sequence
from typing import Any

from django.db import connections, transaction
from django.utils import timezone

from agent_reach import exact_json
from audit import group_commit, mirror, telemetry
from audit.append import Entry, append, link
from audit.models import Body, Event, Head, Kind
from audit.signing import sign
from audit.sql.statements import Statement, insert_many


class Unchanged(Exception):
    pass


def _publish(entries: Sequence[Entry]) -> None:
    if lines := [entry.event.as_line(entry.text) for entry in entries]:
        mirror.append(*lines)
        telemetry.export_events(lines)


def record(
    kind: Kind,
    body: dict[str, Any],
    changes: Sequence[Statement] = (),
    earlier: Sequence[Statement] = (),
    /,
    *,
    actor: str,
    call_id: str = "",
    trace_id: str = "",
    user: str = "",
    agent: str = "",
    probe: str = "",
) -> Event:
    """Append one event within the caller's transaction, or else in a commit that other threads may share.

    The head stays locked until that commits, so lock other rows first and record last. `changes` are made
    together with the event. If the first changes no row, nothing is done, and this raises Unchanged.
    `earlier` statements run in the same commit, one after another, and the event does not depend on them.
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
    entry, database = Entry(event, text, changes, earlier), connections["default"]
    if database.in_atomic_block:
        append([entry], database)
    else:
        group_commit.commit(entry, _publish)
    if event.seq is None:
        raise Unchanged
    if database.in_atomic_block:
        transaction.on_commit(lambda: _publish([entry]))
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
    transaction.on_commit(lambda: _publish([*map(Entry, events, texts)]))
