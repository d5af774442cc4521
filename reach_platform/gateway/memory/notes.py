"""A session's notes. They are bounded, and end with it."""

import re
from typing import Any

from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from reach_platform.accounts.models import Session
from reach_platform.gateway import locks
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Note
from reach_platform.gateway.policy import session_history

MOST, LARGEST = 50, 8192
KEY = re.compile(r"[\w.-]{1,64}")
NO_SUCH_NOTE = Problem(Code.NOT_FOUND, "This session has no such note.")


def keep(session: Session, key: str, value: Any) -> dict[str, Any] | Problem:
    if not KEY.fullmatch(key):
        return Problem(
            Code.BAD_REQUEST, "A note's key is 1 to 64 letters, digits, dots, hyphens or underscores."
        )
    if value is None or len(exact_json.dumps(value).encode()) > LARGEST:
        return Problem(Code.BAD_REQUEST, "A note is any JSON but null, of at most 8 KB.")
    with transaction.atomic():
        locks.hold(f"notes:{session.id}")
        if session.notes.exclude(key=key).count() >= MOST:
            return Problem(Code.BAD_REQUEST, f"A session holds at most {MOST} notes. Delete or replace one.")
        values = {"value": value, "labels": session_history.labels_of(session), "updated_at": timezone.now()}
        session.notes.update_or_create(key=key, defaults=values)
    return {"key": key, "value": value}


def read(session: Session, key: str) -> dict[str, Any] | Problem:
    note = session.notes.filter(key=key).first()
    session_history.mark_labels(session.id, [note] if note else [])
    return {"key": key, "value": note.value} if note else NO_SUCH_NOTE


def read_all(session: Session) -> dict[str, Any]:
    found = list(session.notes.all())
    session_history.mark_labels(session.id, found)
    return {"notes": {note.key: note.value for note in found}}


def delete(session: Session, key: str) -> dict[str, Any]:
    return {"deleted": session.notes.filter(key=key).delete()[0]}


def forget_ended() -> None:
    Note.objects.filter(session__expires_at__lte=timezone.now()).delete()
