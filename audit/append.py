"""Appending entries to the chain: events, the changes that they record, and the claims that must hold."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import DatabaseError, transaction

from audit.models import Event
from audit.sql import Statement, execute, insert, placeholders, run, run_together

_HEADER = ("format", "at", "kind", "actor", "call_id", "trace_id", "user", "agent", "probe", "digest")
# Without the head row this divides by zero, which undoes the whole commit.
LOCK_HEAD = Statement("SELECT 1 / count(*) FROM (SELECT FROM audit_head FOR UPDATE) head")
_LINK = f"""link{{n}} AS (
    SELECT seq + 1 AS seq, encode(sha256(convert_to(hash || %s, 'UTF8')), 'hex') AS hash FROM link{{previous}}
), body{{n}} AS (
    INSERT INTO audit_body (event_id, text) SELECT seq, %s FROM link{{n}}
), event{{n}} AS (
    INSERT INTO audit_event (seq, hash, "{'", "'.join(_HEADER)}")
    SELECT seq, hash, {placeholders(_HEADER)} FROM link{{n}}
)"""


class SignedEvent(NamedTuple):
    event: Event
    text: str  # its body


@dataclass(frozen=True, eq=False)
class Claim:
    """What must hold at the commit. It is checked while the head is locked, so no other commit comes between."""

    holder: (
        Statement  # selects no row while the claim holds; otherwise one value, which says what is in its way
    )


class Conflict(Exception):
    """A claim did not hold, so its entry stored nothing."""

    def __init__(self, claim: Claim, holder: str) -> None:
        super().__init__(claim, holder)
        self.claim, self.holder = claim, holder


@dataclass(frozen=True)
class Entry:
    """What is stored all together, or not at all. Entries add up with `+`."""

    events: tuple[SignedEvent, ...] = ()
    claims: tuple[Claim, ...] = ()
    changes: tuple[Statement, ...] = ()  # each ends in a WHERE clause, and none sees what another does
    afterwards: tuple[Statement, ...] = ()  # these see the changes, and run even if a claim has failed
    revises: bool = False  # it changes what calls are decided on, so every process must read that again

    def __add__(self, other: "Entry") -> "Entry":
        return Entry(
            self.events + other.events,
            self.claims + other.claims,
            self.changes + other.changes,
            self.afterwards + other.afterwards,
            self.revises or other.revises,
        )


def link(previous_hash: str, digest: str) -> str:
    return hashlib.sha256((previous_hash + digest).encode()).hexdigest()


def first_conflict(claims: Sequence[Claim]) -> Conflict | None:
    """Checks them at once, and stores nothing."""
    if not claims:
        return None
    [(failed,)] = run(Statement(_first_failed(_sql_of(claims)), _values_of(claims)))
    return _conflict(claims, failed)


def append(entries: Sequence[Entry], database: Any) -> list[Conflict | None]:
    """In one transaction and in order, so that each sees those before it. It numbers the events that it stores."""
    if database.vendor != "postgresql":
        with transaction.atomic(savepoint=False):  # IMMEDIATE, so this is already the only writer
            return [_append_on_sqlite(entry) for entry in entries]
    statements, places = [LOCK_HEAD], []
    for entry in entries:
        places.append(len(statements))
        statements += [_statement(entry), *entry.afterwards]
    results, conflicts = run_together(statements, database), []
    for entry, place in zip(entries, places, strict=True):
        [(failed, seq, head_hash)] = results[place]
        conflicts.append(_conflict(entry.claims, failed))
        if failed is None:
            _number(entry, seq, head_hash)
    return conflicts


def _sql_of(claims: Sequence[Claim]) -> tuple[str, ...]:
    return tuple(claim.holder.sql for claim in claims)


def _values_of(claims: Sequence[Claim]) -> list[Any]:
    return [value for claim in claims for value in claim.holder.values]


def _first_failed(claims: tuple[str, ...]) -> str:
    """Selects the place and the holder of the first claim that fails, or else null."""
    each = "".join(f"'{place} ' || CAST(({sql}) AS text), " for place, sql in enumerate(claims))
    return f"SELECT coalesce({each}NULL, NULL) AS failed"


def _conflict(claims: Sequence[Claim], failed: str | None) -> Conflict | None:
    if failed is None:
        return None
    place, _, holder = failed.partition(" ")
    return Conflict(claims[int(place)], holder)


def _number(entry: Entry, seq: int, head_hash: str) -> tuple[int, str]:
    for event, _ in entry.events:
        event.seq, event.hash = seq, head_hash = seq + 1, link(head_hash, event.digest)
    return seq, head_hash


def _statement(entry: Entry) -> Statement:
    """One statement, so that no Python runs while the head is locked."""
    values = [*_values_of(entry.claims), *(value for change in entry.changes for value in change.values)]
    for event, text in entry.events:
        values += [event.digest, text, *(getattr(event, name) for name in _HEADER)]
    changes = tuple(change.sql for change in entry.changes)
    return Statement(_sql(_sql_of(entry.claims), changes, len(entry.events), entry.revises), values)


@lru_cache(maxsize=1024)
def _sql(claims: tuple[str, ...], changes: tuple[str, ...], events: int, revises: bool) -> str:
    revision = ", revision = last.seq" if revises else ""
    steps = [
        f"checked AS ({_first_failed(claims)})",
        "link0 AS (SELECT seq, hash FROM audit_head, checked WHERE failed IS NULL)",
        *(f"change{n} AS ({sql} AND EXISTS (SELECT FROM link0))" for n, sql in enumerate(changes)),
        *(_LINK.format(n=n + 1, previous=n) for n in range(events)),
        f"head AS (UPDATE audit_head SET seq = last.seq, hash = last.hash{revision} FROM link{events} last)",
    ]
    return f"WITH {', '.join(steps)} SELECT failed, seq, hash FROM checked LEFT JOIN link0 ON true"


def _append_on_sqlite(entry: Entry) -> Conflict | None:
    conflict = first_conflict(entry.claims)
    if conflict is None:
        head = run(Statement("SELECT seq, hash, revision FROM audit_head"))
        if not head:
            raise DatabaseError("The audit chain has lost its head row.")
        [(seq, head_hash, revision)] = head
        for change in entry.changes:
            execute(change)
        seq, head_hash = _number(entry, seq, head_hash)
        moved = [seq, head_hash, seq if entry.revises else revision]
        execute(Statement("UPDATE audit_head SET seq = %s, hash = %s, revision = %s", moved))
        for event, text in entry.events:
            execute(insert(event))
            execute(Statement("INSERT INTO audit_body (event_id, text) VALUES (%s, %s)", [event.seq, text]))
    for statement in entry.afterwards:
        execute(statement)
    return conflict
