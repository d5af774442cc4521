"""What a changed document does to the actions that a probe has, in a file or in the database."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from reach_platform.manifest.openapi.merge import Entry, differences, merged

Route = tuple[str, str]


@dataclass
class Revision:
    # For each present action, in order: what it becomes, or None where its operation is gone.
    actions: list[Any] = field(default_factory=list)
    added: list[Entry] = field(default_factory=list)
    changed: dict[str, list[str]] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def route_of(entry: Entry) -> Route:
    return str(entry.get("method", "GET")).upper(), str(entry.get("path", ""))


def identities(current: Sequence[Any]) -> set[str | Route]:
    """The names and routes by which these actions find their operations."""
    entries = [action for action in current if isinstance(action, dict)]
    return {*(str(entry.get("name")) for entry in entries), *map(route_of, entries)}


def revise(
    current: Sequence[Any],
    *,
    probe_id: str,
    offered: Sequence[Entry],
    routes: Collection[Route],
    closed: bool,
) -> Revision:
    """`routes` has every operation of the document, usable or not. `closed` grants added actions to nobody."""
    by_name, by_route = {one["name"]: one for one in offered}, {route_of(one): one for one in offered}
    entries = [action if isinstance(action, dict) else {} for action in current]
    stamped, revision, matched = any("imported" in entry for entry in entries), Revision(), set[str]()
    for action, entry in zip(current, entries, strict=True):
        name = str(entry.get("name"))
        # Without `imported`, only the name can tell.
        by_its_name = name in by_name or (not stamped and name.startswith(f"{probe_id}_"))
        was_imported = "path" in entry and ("imported" in entry or by_its_name)
        fresh = by_name.get(name) or by_route.get(route_of(entry))
        if fresh:
            matched.add(fresh["name"])
        if fresh and was_imported:
            revision.actions.append(followed := merged(entry, fresh))
            if found := differences(entry, followed):
                revision.changed[name] = found
        elif was_imported and route_of(entry) not in routes:
            revision.actions.append(None)
            revision.removed.append(name)
        else:
            revision.actions.append(action)
    # The probe's grant was given for the actions that it had then.
    ungranted: Entry = {"allow": []} if closed else {}
    revision.added = [entry | ungranted for entry in offered if entry["name"] not in matched]
    return revision
