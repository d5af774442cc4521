"""Saving one row from a file, merged with what an admin has done to it."""

from typing import Any

from simple_history.utils import get_history_manager_for_model

from audit.actors import history_columns
from audit.timeline import shown
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.changes import Changes
from reach_platform.gateway.config.diff import (
    SECRET,
    State,
    label_of,
    last_applied,
    printable,
    save_state,
    set_columns,
    state_of,
)
from reach_platform.gateway.models import Policy
from reach_platform.manifest.apply.merge import Merged, merge

Row = Agent | Probe | Action | Policy


class RowWriter:
    def __init__(self, changes: Changes, kept: list[str], *, force: bool, owns: bool = True) -> None:
        """Without `owns`, a row is written as the admin would write it, and no file is recorded as its source."""
        self._owns = owns
        self._changes = changes
        self._kept = kept
        self.force = force
        self._new: list[Action] = []
        self._edited: list[Action] = []

    def merge(self, row: Row, wanted: State, *, force: bool = False) -> Merged:
        stored = state_of(row) if row.pk else {}
        return merge(
            applied=last_applied(row), wanted=wanted, stored=stored, force=force or self.force or not row.pk
        )

    def save(self, row: Row, wanted: State, merged: Merged, *, changed: bool = False) -> None:
        changed = changed or not row.pk or public(merged.state) != public(merged.stored)
        if changed and isinstance(row, Action) and _is_columns_only(row, merged):
            self._save_later(row, wanted, merged)
        elif changed:
            self._changes.watch(row)
            row.applied = wanted if self._owns else row.applied
            save_state(row, merged.state)
        elif self._owns and row.applied != wanted:
            type(row).objects.filter(pk=row.pk).update(applied=wanted)
        for key in merged.kept:
            stored, said = (shown(printable(key, state.get(key))) for state in (merged.state, wanted))
            name = f"{row._meta.model_name} {getattr(row, 'slug', row)}"
            self._kept.append(f"{name}: {label_of(key)} stays {stored}; the manifest says {said}")

    def _save_later(self, action: Action, wanted: State, merged: Merged) -> None:
        """In bulk, since SQLite holds every call up for as long as this transaction lasts."""
        set_columns(action, merged.state)
        action.applied = wanted if self._owns else action.applied
        if action.pk:
            action.revision += 1
            edited = {key for key, value in merged.state.items() if value != merged.stored.get(key)}
            columns = {name: getattr(action, name) for name in {*edited, "applied", "revision"}}
            Action.objects.filter(pk=action.pk).update(**columns)
        (self._edited if action.pk else self._new).append(action)
        self._changes.add(action, merged.stored, merged.state)

    def flush(self) -> None:
        Action.objects.bulk_create(self._new, batch_size=500)
        for actions in (self._new, self._edited):
            get_history_manager_for_model(Action).bulk_history_create(
                actions,
                batch_size=500,
                update=actions is self._edited,
                custom_historical_attrs=history_columns(),
            )
            actions.clear()

    def withdraw(self, row: Row, **values: Any) -> None:
        self._changes.watch(row)
        if self._owns:
            row.applied = (row.applied or {}) | values  # so that listing it again brings it back
        save_state(row, state_of(row) | values)


def _is_columns_only(action: Action, merged: Merged) -> bool:
    """It has no grants of its own, before or after, and no pinned definition."""
    lists = (state.get(key) for state in (merged.state, merged.stored) for key in ("allow", "approvers"))
    return all(names is None for names in lists) and not (
        action.probe.kind.pins_actions or action.withheld or action.pinned
    )


def public(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith(SECRET) and value is not None}
