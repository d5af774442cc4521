"""One row's part in a change of configuration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Model

from probes.models import Action
from reach_platform.gateway.config.diff import State, differences, state_of


class ChangeRefused(Exception):
    """Rolls the change back. Its message is for the person who tried it."""


@dataclass(frozen=True)
class Change:
    row: Any
    before: State
    after: State

    @property
    def created(self) -> bool:
        return not self.before

    @cached_property
    def fields(self) -> dict[str, dict[str, Any]]:
        return differences(self.before, self.after)

    @property
    def keys(self) -> list[str]:
        """Those of the state that differ."""
        return [key for key in self.before | self.after if self.before.get(key) != self.after.get(key)]

    @property
    def name(self) -> str:
        return f"{self.row._meta.model_name} {getattr(self.row, 'slug', self.row)}"

    def as_body(self) -> dict[str, Any]:
        body = {
            "object": self.name,
            "change": "created" if self.created else "edited",
            "changes": self.fields,
        }
        return body | ({"revision": self.row.revision} if hasattr(self.row, "revision") else {})


def recorded_state(row: Model) -> State:
    """With what neither a manifest nor a form sets, but the record must show."""
    pin = (
        {"withheld": row.withheld, "pin": row.pinned and row.pinned["digest"]}
        if isinstance(row, Action)
        else {}
    )
    return state_of(row) | pin
