"""Refusing a change that would overwrite one which its author has not seen."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agent_reach import exact_json
from audit.models import Event, Head, Kind

Body = dict[str, Any]  # of a `config.changed` event


class StaleChange(Exception):
    """Rolls the change back."""

    def __init__(self, overwritten: list[str]) -> None:
        super().__init__(*overwritten)
        self.overwritten = overwritten


@dataclass
class Reading:
    """The configuration as someone saw it, which is that of one revision."""

    revision: int
    has_saved: bool = False  # a large import saves in several transactions
    _checked_to: int = 0
    _unseen: dict[str, list[Body]] = field(default_factory=dict)

    def check(self, changes: list[Body]) -> None:
        """The caller holds the configuration's lock, and has not recorded these yet."""
        events = Event.objects.filter(kind=Kind.CONFIG_CHANGED, seq__gt=max(self.revision, self._checked_to))
        for event in events.select_related("body").iterator():
            body = event.data
            self._unseen.setdefault(body.get("object", ""), []).append(body)
        overwritten = [
            f"{mine['object']} ({key})"
            for mine in changes
            for theirs in self._unseen.get(mine["object"], ())
            for key, edit in mine["changes"].items()
            if key in theirs["changes"] and _overlap(edit, theirs["changes"][key])
        ]
        if overwritten:
            raise StaleChange(list(dict.fromkeys(overwritten)))

    def saved(self) -> None:
        self.has_saved, self._checked_to = True, current_revision()


_reading: ContextVar[Reading | None] = ContextVar("reading", default=None)


def current_revision() -> int:
    return Head.objects.values_list("revision", flat=True).get()


def current_reading() -> Reading | None:
    return _reading.get()


@contextmanager
def based_on(reading: Reading | None) -> Iterator[None]:
    """Every `changing` inside this block is checked against the reading, if there is one."""
    token = _reading.set(reading)
    try:
        yield
    finally:
        _reading.reset(token)


def catch_up() -> None:
    """For a form that has itself told its reader of the newer changes, so that saving again goes through."""
    if reading := current_reading():
        reading.revision = current_revision()


def _overlap(mine: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Two people may add or remove different items of one list."""
    if not all(isinstance(side, list) for side in (*mine.values(), *theirs.values())):
        return True
    return not _items_changed(mine).isdisjoint(_items_changed(theirs))


def _items_changed(edit: dict[str, Any]) -> set[str]:
    return set(map(exact_json.canonical, edit["from"])) ^ set(map(exact_json.canonical, edit["to"]))
