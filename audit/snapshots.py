"""Storing and comparing the data around a write."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from agent_reach import exact_json
from audit.append import Entry
from audit.models import Event, Snapshot
from audit.signing import is_signed, sign
from audit.sql import Statement, db_time, insert, update
from audit.timeline import shown

ABSENT = object()

_ADD_HISTORY = """INSERT INTO audit_historicalsnapshot
    (id, call_id, source, stage, data, error, history_actor, history_date, history_type)
    SELECT id, call_id, source, stage, data, error, %s, %s, %s FROM audit_snapshot snapshot
    WHERE call_id = %s AND NOT EXISTS (
        SELECT 1 FROM audit_historicalsnapshot WHERE call_id = snapshot.call_id AND stage = snapshot.stage
    )"""


@dataclass(frozen=True)
class Change:
    path: str
    before: Any
    after: Any

    @staticmethod
    def text_of(side: Any) -> str:
        return "" if side is ABSENT else shown(side)


def saving(snapshot: Snapshot, *, actor: str) -> Entry:
    """What `save` would do, history included, in a form that can share a commit with other calls."""
    if snapshot.stage == Snapshot.Stage.BEFORE:
        change, sign_of_change = insert(snapshot), "+"
    else:
        values = {name: getattr(snapshot, name) for name in ("stage", "data", "error")}
        change, sign_of_change = update(snapshot, values, by="call_id"), "~"
    history = Statement(_ADD_HISTORY, [actor, db_time(timezone.now()), sign_of_change, snapshot.call_id])
    return Entry(changes=(change,), afterwards=(history,))


def event_body(snapshot: Snapshot) -> dict[str, Any]:
    """The event ties this version into the chain."""
    seal = sign("snapshot", signed_text(snapshot))
    return {
        "stage": snapshot.stage,
        "source": snapshot.source,
        "error": snapshot.error,
        "snapshot_digest": seal,
    }


def signed_text(version: Any) -> str:
    return exact_json.canonical([version.call_id, version.stage, version.data, version.error])


def versions(call_id: str) -> dict[str, Any]:
    """The history rows of one call's snapshot, by stage."""
    return {row.stage: row for row in Snapshot.history.filter(call_id=call_id).order_by("history_id")}


def is_intact(event: Event) -> bool:
    try:
        version = versions(event.call_id)[event.data["stage"]]
    except (KeyError, ValueError):
        return False
    return is_signed("snapshot", signed_text(version), event.data["snapshot_digest"])


def changes_of(call_id: str) -> list[Change] | None:
    """None unless both sides were read."""
    pair = list(versions(call_id).values())
    if len(pair) < 2 or any(version.error for version in pair):
        return None
    return [change for change in differences(pair[0].data, pair[1].data) if change.path != "screenshot"]


def differences(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from differences(before.get(key, ABSENT), after.get(key, ABSENT), inner)
    elif isinstance(before, list) and isinstance(after, list):
        for index in range(max(len(before), len(after))):
            old, new = (side[index] if index < len(side) else ABSENT for side in (before, after))
            yield from differences(old, new, f"{path}[{index}]")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Change(path or "(everything)", before, after)
