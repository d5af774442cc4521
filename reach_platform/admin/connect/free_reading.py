"""Keeping a database's general actions, which read any table they are given, to the tables that were picked."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from probes.models import Action, Probe
from reach_platform.admin.connect.offers import Offer
from reach_platform.gateway.config.changes import Changes
from reach_platform.gateway.config.diff import save_state, state_of

KEY = "allowed_tables"


@dataclass(frozen=True)
class FreeReading:
    """What the picked offers ask of a probe, as it stood before them."""

    picked: list[str]  # tables, whichever of their offers was picked
    included: list[str]  # those that were picked for free reading itself
    is_added: bool
    existing: list[Action]
    listed: list[str] | None  # the probe's own list
    is_first: bool

    @classmethod
    def of(cls, probe: Probe, offers: list[Offer]) -> "FreeReading":
        actions = list(probe.actions.all())
        return cls(
            picked=sorted({offer.table for offer in offers} - {""}),
            included=[offer.table for offer in offers if not offer.is_action],
            is_added=any(offer.entry.get("operation") for offer in offers),
            existing=[action for action in actions if action.definition.get("operation")],
            listed=probe.config.get(KEY),
            is_first=not actions,
        )

    @property
    def probe_list(self) -> list[str] | None:
        """A probe that has actions gets no list, since it would have to name their tables too."""
        if self.listed is None and not (self.is_first and self.is_added):
            return None
        return _joined(self.listed or [], self.picked)

    def fault(self) -> str:
        if self.is_added and not self.picked:
            return _("Pick the tables that free reading may read.")
        if self.included and not (self.is_added or self.existing):
            return _("Also pick an action under Free reading, at the end of the list.")
        return ""

    def bounded(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A new action's entry, with a list of its own where the probe's would let it read more."""
        is_wider = entry.get("operation") and self.probe_list != self.picked
        return entry | {KEY: self.picked} if is_wider else entry

    def update_existing(self, changes: Changes) -> None:
        """They gain the included tables, and none that the probe gains for another action."""
        for action in self.existing:
            own = action.definition.get(KEY)
            reads = self.listed if own is None else own
            if reads is None:
                continue
            wanted = _joined(reads, self.included)
            if wanted != (self.probe_list if own is None else own):
                changes.watch(action)
                save_state(action, state_of(action) | {"definition": action.definition | {KEY: wanted}})


def _joined(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
