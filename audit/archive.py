"""Moving the bodies and snapshots of old events to a file. Headers and links stay, so the chain still verifies."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from django.db.models import Max, Min

from agent_reach import exact_json
from audit import snapshots, triggers
from audit.chain import record
from audit.models import Body, Event, Kind, Snapshot
from audit.reading import exported, in_order
from audit.signing import is_signed

_DELETED_AT_ONCE = 2000  # appending waits while a batch goes


@dataclass(frozen=True)
class Span:
    """The body of an `audit.archived` event. A digest covers header and body together, so once the body
    is gone, only `headers` shows that a header was not changed."""

    first: int
    last: int
    headers: str
    file: str
    sha256: str


def header_line(seq: int, digest: str, signed_text: str) -> bytes:
    header = signed_text.partition("\n")[0]
    return f"{seq} {digest} {header}\n".encode()


def spans() -> list[Span]:
    """Only those that a secret key vouches for."""
    events = in_order(Event.objects.filter(kind=Kind.ARCHIVED))
    return [Span(**event.data) for event in events if content_fault(event) is None]


def content_fault(event: Event) -> str | None:
    try:
        text = event.body.text
    except Body.DoesNotExist:
        return f"Event {event.seq} has lost its body."
    if not is_signed("event", event.signed_text(text), event.digest):
        return f"Event {event.seq} was altered, or was written under a secret key that is not configured."
    if event.kind == Kind.SNAPSHOT_TAKEN and not snapshots.is_intact(event):
        return f"The snapshot that event {event.seq} vouches for was altered or removed."
    return None


def archive(path: Path, *, before: datetime, actor: str) -> Span | None:
    """For a chain that has just been verified. The file is on disk, and its event committed, before anything is deleted."""
    done = max((span.last for span in spans()), default=0)
    last = Event.objects.filter(seq__gt=done, at__lt=before).aggregate(last=Max("seq"))["last"]
    span = _write(path, done + 1, last) if last else None
    if span:
        record(Kind.ARCHIVED, vars(span), actor=actor)
    _delete_through(last or done)  # also finishes a run that was interrupted
    return span


def _write(path: Path, first: int, last: int) -> Span:
    headers, content = hashlib.sha256(), hashlib.sha256()
    path.touch(0o600, exist_ok=False)
    try:
        with path.open("wb") as file:
            for event in in_order(Event.objects.filter(seq__range=(first, last))):
                line = f"{exact_json.dumps(exported(event))}\n".encode()
                file.write(line)
                content.update(line)
                headers.update(header_line(event.seq, event.digest, event.signed_text("")))
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink()
        raise
    return Span(first, last, headers.hexdigest(), path.name, content.hexdigest())


def _batches(last: int) -> Iterator[Any]:
    bodies = Body.objects.filter(pk__lte=last).exclude(event__kind=Kind.ARCHIVED)
    first = bodies.aggregate(first=Min("pk"))["first"] or last + 1
    for start in range(first, last + 1, _DELETED_AT_ONCE):
        yield bodies.filter(pk__gte=start, pk__lt=start + _DELETED_AT_ONCE)


def _delete_through(last: int) -> None:
    for bodies in _batches(last):
        taken = [
            body.event for body in bodies.filter(event__kind=Kind.SNAPSHOT_TAKEN).select_related("event")
        ]
        for stage in Snapshot.Stage:
            calls = [event.call_id for event in taken if event.data.get("stage") == stage]
            Snapshot.objects.filter(call_id__in=calls, stage=stage)._raw_delete("default")  # makes no history
            with triggers.lifted("audit_historicalsnapshot"):
                Snapshot.history.filter(call_id__in=calls, stage=stage).delete()
        with triggers.lifted("audit_body"):
            bodies.delete()


def span_of(path: Path) -> Span | None:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return next((span for span in spans() if span.sha256 == digest), None)
