"""What a session has been given: the `session` variable of a rule.

A direct answer costs nothing to track, since the call's own row says it. Anything else is marked in `Seen`.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from probes.units import seconds
from reach_platform.accounts.models import Key, Session
from reach_platform.gateway.models import Call, Seen, Status

# A target's error can carry its text too, so a call that failed gives its labels, though not its name.
ANSWERED = (Status.SUCCEEDED, Status.FAILED, Status.UNKNOWN)


def read(key: Key, session_id: UUID) -> dict[str, list[str]]:
    own_calls = marks = Q(session_id=session_id)
    if key.user_id:  # a personal key's sessions follow one another, and the model's context goes on
        since = timezone.now() - timedelta(seconds=seconds(key.agent.session_ttl))
        recent = Q(session_id__in=Session.objects.filter(key=key, expires_at__gt=since).values("pk"))
        own_calls, marks = own_calls | recent & Q(updated_at__gt=since), marks | recent & Q(at__gt=since)
    seen: dict[str, set[str]] = {kind: set() for kind in Seen.Kind.values}
    for kind, name in Seen.objects.filter(marks).values_list("kind", "name"):
        seen[kind].add(name)
    direct = Call.objects.filter(own_calls, status__in=ANSWERED, on_worker=False).order_by()
    columns = ("action_name", "status", "labels", "action__labels", "probe__labels")
    for name, status, *labels in direct.values_list(*columns).distinct():
        seen["labels"].update(*filter(None, labels))
        if status == Status.SUCCEEDED:
            seen["actions"].add(name)
    return {kind: sorted(names) for kind, names in seen.items()}


def labels_of(session: Session) -> list[str]:
    return read(session.key, session.id)["labels"]


def mark_calls(session: Session, calls: Iterable[Call]) -> None:
    """Call this before the session gets their results."""
    # An undo's parameters hold data that was read for it, whatever its state.
    answered = [call for call in calls if call.status in ANSWERED or call.undoes_id]
    if answered:
        stored = Call.objects.filter(pk__in=[call.pk for call in answered]).order_by()
        rows = stored.values_list("labels", "action__labels", "probe__labels").distinct()
        succeeded = {call.action_name for call in answered if call.status == Status.SUCCEEDED}
        _mark(session.id, labels=_union(labels for row in rows for labels in row), actions=succeeded)


def inherit_labels(outer: Call, nested: Call) -> None:
    """The outer call's result may hold what the nested call read. Several may end at once."""
    with transaction.atomic():
        row = Call.objects.locked().filter(pk=outer.pk)
        outer.labels = sorted(_union([*row.values_list("labels", flat=True), nested.labels]))
        row.update(labels=outer.labels)


def mark_labels(session_id: UUID, sources: Iterable[Any]) -> None:
    """`sources` are notes or memories that the session is about to get."""
    _mark(session_id, labels=_union(source.labels for source in sources))


def _union(lists: Iterable[list[str] | None]) -> set[str]:
    return {label for labels in lists for label in labels or ()}


def _mark(session_id: UUID, **names: set[str]) -> None:
    rows = [
        Seen(session_id=session_id, kind=kind, name=name) for kind in names for name in sorted(names[kind])
    ]
    Seen.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["session", "kind", "name"], update_fields=["at"]
    )


def forget_old() -> None:
    for ttl in Seen.objects.values_list("session__agent__session_ttl", flat=True).distinct():
        long_ago = timezone.now() - timedelta(seconds=seconds(ttl))
        Seen.objects.filter(session__agent__session_ttl=ttl, session__expires_at__lt=long_ago).delete()
