"""Proving that the chain is whole, or saying where it is not."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.db.models import Max

from agent_reach.receipts import leaf_hash
from audit import archive, heads, mirror, tree
from audit.append import link
from audit.models import GENESIS, Checkpoint, Event, Head, Kind
from audit.reading import Row, rows_between
from audit.signing import is_signed

MOST_FAULTS = 20
BATCH = 8 * tree.WIDTH


@dataclass
class Report:
    events: int = 0
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verify(kept_heads: Sequence[dict[str, Any]] = (), *, progress: Callable[[int], object] = int) -> Report:
    """`progress` is told the number of each event that the reading has reached."""
    report = Report()
    report.faults += islice(_chain_faults(report, progress), MOST_FAULTS)
    if len(report.faults) == MOST_FAULTS:
        report.warnings.append(f"Reading stopped after {MOST_FAULTS} faults.")
    # After one change every later hash differs too, so only the earliest mismatch says anything.
    report.faults += _first_mismatch(_checkpoints(), witness="a signed checkpoint")
    report.faults += _first_mismatch(iter(kept_heads), witness="the head that you gave")
    newest = Checkpoint.objects.exclude(root="").order_by("-seq").values("seq", "root")[:1]
    for head in () if report.faults else (*newest, *kept_heads):
        if not _has_root(head["seq"], head["root"]):
            report.faults.append(
                f"The tree of the events up to {head['seq']} is not the one that was signed."
            )
    try:
        report.faults += _first_mismatch(_mirrored(report), witness="the mirror file")
    except OSError as error:
        if report.events:
            report.warnings.append(
                f"The mirror file cannot be read ({error.strerror}), so removal of the newest events, "
                "or of events together with their checkpoints, cannot be ruled out."
            )
    return report


def _has_root(seq: int, root: str) -> bool:
    try:
        return tree.Tree(seq).root().hex() == root
    except LookupError:
        return False


def _rows() -> Iterator[tuple[Row, bytes | None]]:
    """Every event that is there at the start, with its hash in the tree if that has reached it."""
    last = Event.objects.aggregate(last=Max("seq"))["last"] or 0
    remaining = Event.objects.filter(seq__lte=last).order_by("seq").values_list("seq", flat=True)
    following = remaining.first()
    while following is not None:
        start = (following - 1) // BATCH * BATCH
        places = range(start // tree.WIDTH, (start + BATCH) // tree.WIDTH)
        leaves = {
            place * tree.WIDTH + n: leaf
            for place in places
            for n, leaf in enumerate(tree.read_tile(0, place), 1)
        }
        rows = rows_between(start + 1, min(start + BATCH, last))
        yield from ((row, leaves.get(row.seq)) for row in rows)
        following = remaining.filter(seq__gt=rows[-1].seq).first()


def _chain_faults(report: Report, progress: Callable[[int], object]) -> Iterator[str]:
    head = Head.objects.first()  # read first: events appended meanwhile only extend the chain
    last_seq, last_hash, contents = 0, GENESIS, _Contents()
    for row, leaf in _rows():
        report.events += 1
        if row.seq != last_seq + 1:
            yield _missing(last_seq + 1, row.seq - 1)
        elif row.hash != link(last_hash, row.digest):
            yield f"Event {row.seq} does not link to the one before it."
        if fault := contents.fault(row):
            yield fault
        elif leaf and row.has_body and leaf != leaf_hash(row.seq, row.digest, row.signed_text):
            yield f"Event {row.seq} is not what it was when a head was signed over it."
        last_seq, last_hash = row.seq, row.hash
        if not row.seq % BATCH:
            progress(row.seq)
    if head is None:
        yield "The head of the chain is missing."
    elif head.seq > last_seq:
        yield _missing(last_seq + 1, head.seq)


def _missing(first: int, last: int) -> str:
    return f"Event {first} is missing." if first >= last else f"Events {first} to {last} are missing."


class _Contents:
    """Takes events in order. Each is checked by its digest or, once archived, with the rest of its span."""

    def __init__(self) -> None:
        self._spans, self._headers = archive.spans(), hashlib.sha256()

    def fault(self, row: Row) -> str | None:
        span = (
            next((span for span in self._spans if span.first <= row.seq <= span.last), None)
            if self._spans
            else None
        )
        is_intact = row.has_body and is_signed("event", row.signed_text, row.digest)
        if span is None:
            needs_a_look = not is_intact or row.kind == Kind.SNAPSHOT_TAKEN
            return archive.content_fault(Event.objects.get(seq=row.seq)) if needs_a_look else None
        if row.seq == span.first:
            self._headers = hashlib.sha256()
        self._headers.update(archive.header_line(row.seq, row.digest, row.signed_text))
        if row.has_body and not is_intact:
            return f"Event {row.seq} has a body that is not its own."
        if row.seq == span.last and self._headers.hexdigest() != span.headers:
            return f"One of events {span.first} to {span.last} was altered. Compare them with {span.file}."
        return None


def _checkpoints() -> Iterator[Any]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    rows, after = (
        Checkpoint.objects.order_by("seq").values("seq", "hash", "root", "signature"),
        dict[str, int](),
    )
    while batch := list(rows.filter(**after)[:BATCH]):
        yield from batch
        after = {"seq__gt": batch[-1]["seq"]}


def _mirrored(report: Report) -> Iterator[dict[str, Any]]:
    unreadable = 0
    for entry in mirror.entries():
        if entry is None:
            unreadable += 1
        else:
            yield entry
    if unreadable:
        report.warnings.append(
            f"{unreadable} line(s) of the mirror file cannot be read, as when a full disk cuts one short."
        )


def _first_mismatch(claims: Iterator[Any], *, witness: str) -> list[str]:
    """Compare what a witness says the hashes were with what the database says now."""
    first: tuple[int, str] | None = None
    while batch := list(islice(claims, BATCH)):
        wanted = [claim["seq"] for claim in batch]
        low, high = min(wanted), max(wanted)
        events = Event.objects.filter(
            **{"seq__range": (low, high)} if high - low < 4 * BATCH else {"seq__in": wanted}
        )
        stored = dict(events.values_list("seq", "hash"))
        for claim in batch:
            fault = _mismatch(claim, stored.get(claim["seq"]), witness)
            if fault and (first is None or claim["seq"] < first[0]):
                first = (claim["seq"], fault)
    return [first[1]] if first else []


def _mismatch(claim: dict[str, Any], stored_hash: str | None, witness: str) -> str | None:
    seq = claim["seq"]
    if "signature" in claim and not heads.is_genuine(claim):
        return f"The checkpoint at event {seq} does not carry a valid signature."
    if stored_hash is None:
        return f"Event {seq} is known to {witness} but is missing from the database."
    if stored_hash != claim["hash"]:
        return f"The chain was rewritten at or before event {seq}: it no longer matches {witness}."
    return None
