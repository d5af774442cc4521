"""Walking over events in constant memory."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, QuerySet

from audit import snapshots
from audit.models import BY_PEOPLE, Event, Kind

BATCH = 200


def in_order(events: QuerySet[Event], *, after: int | None = None) -> Iterator[Event]:
    # Not a join, which PostgreSQL may merge by reading the bodies from the first one for every batch.
    events = events.prefetch_related("body").order_by("seq")
    while batch := list((events if after is None else events.filter(seq__gt=after))[:BATCH]):
        yield from batch
        after = batch[-1].seq


def involving(username: str) -> Q:
    """What was done for this person or to them, and what they did."""
    return Q(user=username) | (BY_PEOPLE & Q(actor=f"user:{username}"))


def exported(event: Event) -> dict[str, Any]:
    """An event as `reach audit export` writes it, with the snapshot that it vouches for."""
    data = event.data
    entry = event.as_json(data)
    if event.kind == Kind.SNAPSHOT_TAKEN:
        version = snapshots.versions(event.call_id).get(data.get("stage", ""))
        entry["snapshot"] = version and version.data
    return entry
