"""What a session's conversation has been given: a rule's `session`, and the records that sources are read from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from agent_reach import exact_json
from audit.sql import Statement, db_time, db_uuid, execute, run
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.models import Call, Memory, SessionMark, SourceRecord, Status

UNTRUSTED = "untrusted"
# A target's error can carry its text too, so a call that failed gives its labels, though not its name.
ANSWERED = (Status.SUCCEEDED, Status.FAILED, Status.UNKNOWN)
MOST_RECORDS = 2000  # of each kind, in one conversation
_KEPT_FOR = timedelta(days=7)
_Mark, _Record = SessionMark.Kind, SourceRecord.Kind

_MARKS = "SELECT kind, name FROM gateway_sessionmark WHERE conversation = %s"
_MARK = """INSERT INTO gateway_sessionmark (conversation, kind, name)
    SELECT conversation, given.kind, given.name FROM accounts_session session, ({rows}) given
    WHERE session.id = %s AND NOT EXISTS (
        SELECT 1 FROM gateway_sessionmark mark
        WHERE mark.conversation = session.conversation AND mark.kind = given.kind AND mark.name = given.name
    )"""
_ROW = "SELECT CAST(%s AS text) AS kind, CAST(%s AS text) AS name"
_RECORD = """INSERT INTO gateway_sourcerecord (conversation, kind, at, {column})
    SELECT conversation, '{kind}', %s, %s FROM accounts_session session WHERE id = %s AND NOT EXISTS (
        SELECT 1 FROM gateway_sourcerecord WHERE {column} = %s AND kind = '{kind}' AND {same}
    )"""
# For a call's record, the cast keeps the planner on the call's index.
_SAME_CONVERSATION = (
    "conversation = session.conversation",
    "CAST(conversation AS text) = CAST(session.conversation AS text)",
)
_WHILE_NOTHING_UNTRUSTED = f""" AND NOT EXISTS (
    SELECT 1 FROM gateway_sessionmark
    WHERE conversation = session.conversation AND kind = 'labels' AND name = '{UNTRUSTED}'
)"""


@dataclass(frozen=True)
class History:
    labels: list[str]
    actions: list[str]
    expects: frozenset[str] | None  # None where the host has never said

    def as_variable(self) -> dict[str, list[str]]:
        return {"labels": self.labels, "actions": self.actions}


def _labels_today(name: str) -> list[str]:
    action = Action.objects.filter(name=name).select_related("probe").first()
    return action.all_labels if action else []


def read(session: Session, labels_today: Callable[[str], list[str]] = _labels_today) -> History:
    """A label that an action has been given since counts too."""
    seen: dict[str, set[str]] = {kind: set() for kind in _Mark.values}
    for kind, name in run(Statement(_MARKS, [db_uuid(session.conversation)])):
        seen[kind].add(name)
    today = _union(map(labels_today, seen[_Mark.SUCCEEDED] | seen[_Mark.FAILED]))
    expects = frozenset(seen[_Mark.EXPECTED]) or None
    return History(sorted(seen[_Mark.LABEL] | today), sorted(seen[_Mark.SUCCEEDED]), expects)


def labels_of(session: Session) -> list[str]:
    return read(session).labels


def _recording(session_id: UUID, kind: SourceRecord.Kind, column: str, value: Any) -> Statement:
    sql = _RECORD.format(column=column, kind=kind.value, same=_SAME_CONVERSATION[column == "call_id"])
    return Statement(sql, [db_time(timezone.now()), value, db_uuid(session_id), value])


def recording_request(call: Call) -> tuple[Statement, ...]:
    """For the commit that stores a call: what it writes, and the words that it relays."""
    written = [_recording(call.session_id, _Record.WRITE, "call_id", db_uuid(call.pk))] if call.write else []
    return *written, *_hearing(call.session_id, call.utterance, None, relayed=True)


def _hearing(
    session_id: UUID, words: str, expects: Sequence[str] | None, *, relayed: bool
) -> list[Statement]:
    """What a model relays counts only while it has read nothing untrusted."""
    statements = (
        [_recording(session_id, _Record.WORDS, "text", exact_json.dumps(words))] if words.strip() else []
    )
    if expects is not None:
        statements.append(_marking(session_id, {(_Mark.EXPECTED.value, name) for name in ("", *expects)}))
    return [Statement(one.sql + _WHILE_NOTHING_UNTRUSTED * relayed, one.values) for one in statements]


def hear(session_id: UUID, words: str, expects: Sequence[str] | None, *, relayed: bool) -> None:
    for statement in _hearing(session_id, words, expects, relayed=relayed):
        execute(statement)


def note_confirmation(call: Call) -> None:
    """Its user has confirmed it, so neither its held values nor its action surprise them again."""
    if call.held_for:
        execute(_recording(call.session_id, _Record.CONFIRMED, "call_id", db_uuid(call.pk)))
    if (call.context or {}).get("is_unexpected") and not call.undoes_id:
        _mark(call.session_id, {(_Mark.EXPECTED.value, call.action_name)})


def marking(call: Call, status: str, session_id: UUID | None = None) -> tuple[Statement, ...]:
    """For the commit that stores the outcome of a call whose session is waiting for it."""
    session_id = session_id or call.session_id
    # Its parameters may quote whatever its own session had read.
    asked_after = {UNTRUSTED}.intersection(((call.context or {}).get("session") or {}).get("labels", ()))
    inherited = asked_after if session_id != call.session_id else set()
    rows = {(_Mark.LABEL.value, name) for name in inherited}
    if status not in ANSWERED and not call.undoes_id:  # an undo's parameters hold data that was read for it
        return (_marking(session_id, rows),) if rows else ()
    rows |= {(_Mark.LABEL.value, name) for name in call.labels or ()}
    rows.add(((_Mark.SUCCEEDED if status == Status.SUCCEEDED else _Mark.FAILED).value, call.action_name))
    recorded = [_recording(session_id, _Record.RESULT, "call_id", db_uuid(call.pk))] * (status in ANSWERED)
    return _marking(session_id, rows), *recorded


def mark_calls(session: Session, calls: Iterable[Call]) -> None:
    """Call this before the session gets them."""
    if statements := [one for call in calls for one in marking(call, call.status, session.id)]:
        with transaction.atomic():
            for statement in statements:
                execute(statement)


def inherit_labels(outer: Call, nested: Call) -> None:
    """The outer call's result may hold what the nested call read. Several may end at once."""
    with transaction.atomic():
        row = Call.objects.locked().filter(pk=outer.pk)
        outer.labels = sorted(_union([*row.values_list("labels", flat=True), nested.labels]))
        row.update(labels=outer.labels)


def mark_labels(session_id: UUID, sources: Iterable[Any]) -> None:
    """`sources` are notes or memories that the session is about to get."""
    _mark(session_id, {(_Mark.LABEL.value, name) for name in _union(one.labels for one in sources)})


def mark_untrusted(session_id: UUID) -> None:
    _mark(session_id, {(_Mark.LABEL.value, UNTRUSTED)})


def mark_memories(session_id: UUID, memories: Sequence[Memory]) -> None:
    mark_labels(session_id, memories)
    for memory in memories:
        execute(_recording(session_id, _Record.MEMORY, "memory_id", db_uuid(memory.pk)))


def _union(lists: Iterable[list[str] | None]) -> set[str]:
    return {label for labels in lists for label in labels or ()}


def _marking(session_id: UUID, rows: set[tuple[str, str]]) -> Statement:
    values = [*(value for row in rows for value in row), db_uuid(session_id)]
    return Statement(_MARK.format(rows=" UNION ALL ".join([_ROW] * len(rows))), values)


def _mark(session_id: UUID, rows: set[tuple[str, str]]) -> None:
    if rows:
        execute(_marking(session_id, rows))


def forget(conversation: UUID) -> None:
    SessionMark.objects.filter(conversation=conversation).delete()
    SourceRecord.objects.filter(conversation=conversation).delete()


def forget_sources(before: datetime) -> None:
    """Marks and writes stay, since forgetting one would let something through."""
    SourceRecord.objects.filter(at__lt=before).exclude(kind=_Record.WRITE).delete()


def forget_old() -> None:
    """Keeps each conversation's newest results and words, and its oldest writes."""
    now, records = timezone.now(), SourceRecord.objects.order_by()
    records.filter(at__range=(now - 2 * _KEPT_FOR, now - _KEPT_FOR)).exclude(kind=_Record.WRITE).delete()
    active = records.filter(at__gt=now - timedelta(minutes=1)).values("conversation")
    counts = (
        records.filter(conversation__in=active).values("conversation", "kind").annotate(count=Count("pk"))
    )
    for full in counts.filter(count__gt=MOST_RECORDS * 11 // 10).values("conversation", "kind"):
        of_kind, is_write = records.filter(**full), full["kind"] == _Record.WRITE
        last_kept = of_kind.order_by("pk" if is_write else "-pk")[MOST_RECORDS - 1].pk
        of_kind.filter(**{"pk__gt" if is_write else "pk__lt": last_kept}).delete()
