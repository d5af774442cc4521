"""Saving one row from a file, merged with what an admin has done to it."""

from typing import Any

from audit.story import shown
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config_state import (
    SECRET,
    State,
    label_of,
    last_applied,
    printable,
    save_state,
    state_of,
)
from reach_platform.gateway.configuration import Changes
from reach_platform.gateway.models import Policy
from reach_platform.manifest.merge import Merged, merge

Row = Agent | Probe | Action | Policy


class RowWriter:
    def __init__(self, changes: Changes, kept: list[str], *, force: bool) -> None:
        self._changes = changes
        self._kept = kept
        self.force = force

    def merge(self, row: Row, wanted: State, *, force: bool = False) -> Merged:
        stored = state_of(row) if row.pk else {}
        return merge(
            applied=last_applied(row), wanted=wanted, stored=stored, force=force or self.force or not row.pk
        )

    def save(self, row: Row, wanted: State, merged: Merged, *, changed: bool = False) -> None:
        if (
            changed
            or not row.pk
            or public(merged.state) != public(state_of(type(row).objects.get(pk=row.pk)))
        ):
            self._changes.watch(row)
            row.applied = wanted
            save_state(row, merged.state)
        elif row.applied != wanted:
            type(row).objects.filter(pk=row.pk).update(applied=wanted)
        for key in merged.kept:
            stored, said = (shown(printable(key, state.get(key))) for state in (merged.state, wanted))
            name = f"{row._meta.model_name} {getattr(row, 'slug', row)}"
            self._kept.append(f"{name}: {label_of(key)} stays {stored}; the manifest says {said}")

    def withdraw(self, row: Row, **values: Any) -> None:
        self._changes.watch(row)
        row.applied = (row.applied or {}) | values  # so that listing it again brings it back
        save_state(row, state_of(row) | values)


def public(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith(SECRET) and value is not None}
