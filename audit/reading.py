"""Walking over events in constant memory."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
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


def _naming(username: str) -> Q:
    return Q(user=username) | (BY_PEOPLE & Q(actor=f"user:{username}"))


def _while_held(name: str, person: int, versions: QuerySet[Any]) -> Q:
    """A name that passed between people is each one's from when they took it until the next did."""
    holders = versions.filter(username=name).values_list("id", "history_date")
    turns = [next(group) for _, group in groupby(holders, itemgetter(0))]
    periods = []
    for place, (holder, since) in enumerate(turns):
        start = Q(at__gte=since) if place else Q()
        end = Q(at__lt=turns[place + 1][1]) if turns[place + 1 :] else Q()
        if holder == person:
            periods.append(_naming(name) & start & end)
    return Q(*periods, _connector=Q.OR)


def involving(username: str) -> Q:
    """What was done for the name's latest holder or to them, and what they did, under every name they have had."""
    versions = get_user_model().history.order_by("history_date", "history_id")
    person = versions.filter(username=username).values_list("id", flat=True).last()
    if person is None:
        return _naming(username)
    names = set(versions.filter(id=person).values_list("username", flat=True))
    return Q(*(_while_held(name, person, versions) for name in sorted(names)), _connector=Q.OR)


def exported(event: Event) -> dict[str, Any]:
    """An event as `reach audit export` writes it, with the snapshot that it vouches for."""
    data = event.data
    entry = event.as_json(data)
    if event.kind == Kind.SNAPSHOT_TAKEN:
        version = snapshots.versions(event.call_id).get(data.get("stage", ""))
        entry["snapshot"] = version and version.data
    return entry
