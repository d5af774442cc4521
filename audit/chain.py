"""Appending to the chain."""

from collections.abc import Sequence
from typing import Any

from django.db import connections, transaction
from django.utils import timezone

from agent_reach import exact_json
from audit import group_commit, mirror, telemetry
from audit.append import Entry, SignedEvent, append, link
from audit.models import REVISING, Body, Event, Head, Kind
from audit.signing import sign
from audit.sql import insert_many


def _publish(events: Sequence[SignedEvent]) -> None:
    if lines := [event.as_line(text) for event, text in events]:
        mirror.append(*lines)
        telemetry.export_events(lines)


def _signed(kind: Kind, body: dict[str, Any], actor: str, subjects: dict[str, str]) -> SignedEvent:
    event, text = (
        Event(at=timezone.now(), kind=kind.value, actor=actor, **subjects),
        exact_json.canonical(body),
    )
    event.digest = sign("event", event.signed_text(text))
    return SignedEvent(event, text)


def entry_of(kind: Kind, body: dict[str, Any], *, actor: str, **subjects: str) -> Entry:
    """One event, not yet stored. `subjects` are its `call_id`, `trace_id`, `user`, `agent` and `probe`."""
    return Entry(events=(_signed(kind, body, actor, subjects),), revises=kind in REVISING)


def commit(entry: Entry) -> Event:
    """Stores it within the caller's transaction, or else in a commit that other threads may share.

    The head stays locked until that commits, so lock other rows first and commit last.
    Returns the entry's last event. Raises Conflict.
    """
    database = connections["default"]
    if not database.in_atomic_block:
        group_commit.commit(entry, _publish)
    elif conflict := append([entry], database)[0]:
        raise conflict
    else:
        transaction.on_commit(lambda: _publish(entry.events))
    return entry.events[-1].event


def record(kind: Kind, body: dict[str, Any], *, actor: str, **subjects: str) -> Event:
    return commit(entry_of(kind, body, actor=actor, **subjects))


def lock_head() -> Head:
    """In a transaction. No event, and so no change of a call, is committed until it ends."""
    return Head.objects.select_for_update().get()


def record_many(kind: Kind, entries: Sequence[tuple[dict[str, Any], dict[str, str]]], *, actor: str) -> None:
    """As `record`, for bodies and their subjects by the thousand. Every call waits while the head is locked."""
    if not entries:
        return
    signed = [_signed(kind, body, actor, subjects) for body, subjects in entries]
    with transaction.atomic(savepoint=False):
        head = lock_head()
        for event, _ in signed:
            event.seq, event.hash = head.seq, head.hash = head.seq + 1, link(head.hash, event.digest)
        head.revision = head.seq if kind in REVISING else head.revision
        head.save()
        insert_many([event for event, _ in signed])
        insert_many([Body(event_id=event.seq, text=text) for event, text in signed])
    transaction.on_commit(lambda: _publish(signed))
