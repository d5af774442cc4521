"""What a session's conversation has been given: the `session` variable of a rule."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from audit.sql import Statement, db_uuid, execute
from probes.models import Action
from probes.units import seconds
from reach_platform.accounts.models import Agent, Session
from reach_platform.gateway.models import Call, SessionMark, Status

# A target's error can carry its text too, so a call that failed gives its labels, though not its name.
ANSWERED = (Status.SUCCEEDED, Status.FAILED, Status.UNKNOWN)

_MARK = """INSERT INTO gateway_sessionmark (conversation, kind, name)
    SELECT conversation, given.kind, given.name FROM accounts_session session, ({rows}) given
    WHERE session.id = %s AND NOT EXISTS (
        SELECT 1 FROM gateway_sessionmark seen
        WHERE seen.conversation = session.conversation AND seen.kind = given.kind AND seen.name = given.name
    )"""
_ROW = "SELECT CAST(%s AS text) AS kind, CAST(%s AS text) AS name"


def read(session_id: UUID) -> dict[str, list[str]]:
    """A label that an action has been given since counts too."""
    conversation = Session.objects.filter(pk=session_id).values("conversation")
    seen: dict[str, set[str]] = {kind: set() for kind in SessionMark.Kind.values}
    for kind, name in SessionMark.objects.filter(conversation__in=conversation).values_list("kind", "name"):
        seen[kind].add(name)
    answered = Action.objects.filter(
        name__in=seen[SessionMark.Kind.SUCCEEDED] | seen[SessionMark.Kind.FAILED]
    ).order_by()
    today = _union(labels for row in answered.values_list("labels", "probe__labels") for labels in row)
    return {
        "labels": sorted(seen[SessionMark.Kind.LABEL] | today),
        "actions": sorted(seen[SessionMark.Kind.SUCCEEDED]),
    }


def labels_of(session: Session) -> list[str]:
    return read(session.id)["labels"]


def marking(call: Call, status: str) -> Statement:
    """For the commit that stores the outcome of a call whose session is waiting for it."""
    return _marking(call.session_id, _rows_of(call, status))


def mark_calls(session: Session, calls: Iterable[Call]) -> None:
    """Call this before the session gets their results."""
    # An undo's parameters hold data that was read for it, whatever its state.
    answered = [call for call in calls if call.status in ANSWERED or call.undoes_id]
    _mark(session.id, {row for call in answered for row in _rows_of(call, call.status)})


def inherit_labels(outer: Call, nested: Call) -> None:
    """The outer call's result may hold what the nested call read. Several may end at once."""
    with transaction.atomic():
        row = Call.objects.locked().filter(pk=outer.pk)
        outer.labels = sorted(_union([*row.values_list("labels", flat=True), nested.labels]))
        row.update(labels=outer.labels)


def mark_labels(session_id: UUID, sources: Iterable[Any]) -> None:
    """`sources` are notes or memories that the session is about to get."""
    _mark(
        session_id, {(SessionMark.Kind.LABEL.value, name) for name in _union(one.labels for one in sources)}
    )


def _union(lists: Iterable[list[str] | None]) -> set[str]:
    return {label for labels in lists for label in labels or ()}


def _rows_of(call: Call, status: str) -> set[tuple[str, str]]:
    kind = SessionMark.Kind.SUCCEEDED if status == Status.SUCCEEDED else SessionMark.Kind.FAILED
    return {
        (kind.value, call.action_name),
        *((SessionMark.Kind.LABEL.value, name) for name in call.labels or ()),
    }


def _marking(session_id: UUID, rows: set[tuple[str, str]]) -> Statement:
    values = [*(value for row in rows for value in row), db_uuid(session_id)]
    return Statement(_MARK.format(rows=" UNION ALL ".join([_ROW] * len(rows))), values)


def _mark(session_id: UUID, rows: set[tuple[str, str]]) -> None:
    if rows:
        execute(_marking(session_id, rows))


def forget_old() -> None:
    """A conversation can go on only within `session_ttl` of its last session's end."""
    ttls = map(seconds, Agent.objects.values_list("session_ttl", flat=True).distinct())
    long_ago = timezone.now() - timedelta(seconds=2 * max(ttls, default=0))
    recent = Session.objects.filter(conversation=OuterRef("conversation"), expires_at__gt=long_ago)
    SessionMark.objects.exclude(Exists(recent)).delete()
