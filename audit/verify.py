"""Proving that the chain is whole, or saying where it is not."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from audit import archive, mirror
from audit.chain import link
from audit.models import GENESIS, Checkpoint, Event, Head
from audit.reading import BATCH, in_order
from audit.signing import is_signed

MOST_FAULTS = 20


@dataclass
class Report:
    events: int = 0
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verify() -> Report:
    report = Report()
    report.faults += islice(_chain_faults(report), MOST_FAULTS)
    if len(report.faults) == MOST_FAULTS:
        report.warnings.append(f"Reading stopped after {MOST_FAULTS} faults.")
    # After one change every later hash differs too, so only the earliest mismatch says anything.
    report.faults += _first_mismatch(_checkpoints(), witness="a signed checkpoint")
    try:
        report.faults += _first_mismatch(_mirrored(report), witness="the mirror file")
    except OSError as error:
        if report.events:
            report.warnings.append(
                f"The mirror file cannot be read ({error.strerror}), so removal of the newest events, "
                "or of events together with their checkpoints, cannot be ruled out."
            )
    return report


def _chain_faults(report: Report) -> Iterator[str]:
    head = Head.objects.first()  # read first: events appended meanwhile only extend the chain
    last_seq, last_hash, contents = 0, GENESIS, _Contents()
    for event in in_order(Event.objects.all()):
        report.events += 1
        if event.seq != last_seq + 1:
            yield _missing(last_seq + 1, event.seq - 1)
        elif event.hash != link(last_hash, event.digest):
            yield f"Event {event.seq} does not link to the one before it."
        yield from contents.faults(event)
        last_seq, last_hash = event.seq, event.hash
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

    def faults(self, event: Event) -> Iterator[str]:
        span = next((span for span in self._spans if span.first <= event.seq <= span.last), None)
        if span is None:
            yield from filter(None, [archive.content_fault(event)])
            return
        if hasattr(event, "body") and not is_signed(
            "event", event.signed_text(event.body.text), event.digest
        ):
            yield f"Event {event.seq} has a body that is not its own."
        if event.seq == span.first:
            self._headers = hashlib.sha256()
        self._headers.update(archive.header_line(event))
        if event.seq == span.last and self._headers.hexdigest() != span.headers:
            yield f"One of events {span.first} to {span.last} was altered. Compare them with {span.file}."


def _checkpoints() -> Iterator[Any]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    rows, after = Checkpoint.objects.order_by("seq").values("seq", "hash", "signature"), dict[str, int]()
    while batch := list(rows.filter(**after)[:BATCH]):
        yield from batch
        after = {"seq__gt": batch[-1]["seq"]}


def _mirrored(report: Report) -> Iterator[dict[str, Any]]:
    unreadable = 0
    for entry in mirror.entries():
        if entry is None:
            unreadable += 1
        else:
            yield {name: entry[name] for name in ("seq", "hash", "signature") if name in entry}
    if unreadable:
        report.warnings.append(f"{unreadable} line(s) of the mirror file cannot be read.")


def _first_mismatch(claims: Iterator[Any], *, witness: str) -> list[str]:
    """Compare what a witness says the hashes were with what the database says now."""
    first: tuple[int, str] | None = None
    while batch := list(islice(claims, BATCH)):
        stored = dict(Event.objects.filter(seq__in=[c["seq"] for c in batch]).values_list("seq", "hash"))
        for claim in batch:
            fault = _mismatch(claim, stored.get(claim["seq"]), witness)
            if fault and (first is None or claim["seq"] < first[0]):
                first = (claim["seq"], fault)
    return [first[1]] if first else []


def _mismatch(claim: dict[str, Any], stored_hash: str | None, witness: str) -> str | None:
    seq = claim["seq"]
    if "signature" in claim and not is_signed(
        "checkpoint", Checkpoint(**claim).signed_text(), claim["signature"]
    ):
        return f"The checkpoint at event {seq} does not carry a valid signature."
    if stored_hash is None:
        return f"Event {seq} is known to {witness} but is missing from the database."
    if stored_hash != claim["hash"]:
        return f"The chain was rewritten at or before event {seq}: it no longer matches {witness}."
    return None
