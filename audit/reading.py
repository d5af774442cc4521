"""Walking over events in constant memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from agent_reach import exact_json
from audit import snapshots
from audit.models import BY_PEOPLE, Body, Event, Kind

BATCH = 200


def in_order(events: QuerySet[Event], *, after: int | None = None) -> Iterator[Event]:
    # Not a join, which PostgreSQL may merge by reading the bodies from the first one for every batch.
    events = events.prefetch_related("body").order_by("seq")
    while batch := list((events if after is None else events.filter(seq__gt=after))[:BATCH]):
        yield from batch
        after = batch[-1].seq


class Row(NamedTuple):
    seq: int
    kind: str
    digest: str
    hash: str
    signed_text: str
    has_body: bool


def rows_between(first: int, last: int) -> list[Row]:
    """For reading a whole log: model instances would cost several times as much as the hashing."""
    names = ("format", "kind", "actor", "call_id", "trace_id", "user", "agent", "probe")
    bodies = dict(Body.objects.filter(pk__gte=first, pk__lte=last).values_list("pk", "text"))
    events = Event.objects.filter(seq__range=(first, last)).order_by("seq")
    rows = []
    for seq, digest, link, at, *values in events.values_list("seq", "digest", "hash", "at", *names):
        header = exact_json.canonical(
            dict(zip(names, values, strict=True), at=at.isoformat(timespec="microseconds"))
        )
        rows.append(Row(seq, values[1], digest, link, f"{header}\n{bodies.get(seq, '')}", seq in bodies))
    return rows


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
