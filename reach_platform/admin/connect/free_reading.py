"""Keeping a database's general actions, which read any table they are given, to the tables that were picked."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from probes.models import Action, Probe
from reach_platform.admin.connect.offers import Offer
from reach_platform.gateway.config.changes import Changes
from reach_platform.gateway.config.diff import save_state, state_of

KEY = "allowed_tables"


def _general_actions(probe: Probe) -> list[Action]:
    return [action for action in probe.actions.all() if action.definition.get("operation")]


def _reach_of(action: Action, listed: list[str] | None) -> list[str] | None:
    """None for every table."""
    own = action.definition.get(KEY)
    return listed if own is None else own


def readable(probe: Probe, offers: list[Offer]) -> list[str]:
    """Those of the offered tables that free reading has now."""
    lists = [_reach_of(action, probe.config.get(KEY)) for action in _general_actions(probe)]
    named, hides_views = {table for one in lists for table in one or ()}, probe.kind.config.is_protected
    return [
        offer.table
        for offer in offers
        if not offer.is_action
        and (offer.table in named or (None in lists and not (offer.is_view and hides_views)))
    ]


@dataclass(frozen=True)
class FreeReading:
    """What the picked offers ask of a probe, as it stood before them."""

    picked: list[str]  # tables, whichever of their offers was picked
    included: list[str]  # those that are ticked for free reading itself
    were_included: list[str]  # those that the page showed as ticked
    is_added: bool
    existing: list[Action]
    listed: list[str] | None  # the probe's own list
    is_first: bool

    @classmethod
    def of(cls, probe: Probe, offers: list[Offer], were_included: list[str]) -> "FreeReading":
        return cls(
            picked=sorted({offer.table for offer in offers} - {""}),
            included=sorted(offer.table for offer in offers if not offer.is_action),
            were_included=were_included,
            is_added=any(offer.entry.get("operation") for offer in offers),
            existing=_general_actions(probe),
            listed=probe.config.get(KEY),
            is_first=not probe.actions.exists(),
        )

    @property
    def probe_list(self) -> list[str] | None:
        """A probe that has actions gets no list, since it would have to name their tables too."""
        if self.listed is None and not (self.is_first and self.is_added):
            return None
        return _joined(self.listed or [], self.picked)

    def fault(self) -> str:
        if not self.included and (self.is_added or self.were_included):
            return _("Pick the tables that free reading may read.")
        if self.included and not (self.is_added or self.existing):
            return _("Also pick an action under Free reading, at the end of the list.")
        return ""

    def bounded(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A new action's entry, with a list of its own where the probe's would let it read more."""
        is_wider = entry.get("operation") and self.probe_list != self.included
        return entry | {KEY: self.included} if is_wider else entry

    def update_existing(self, changes: Changes) -> None:
        """They follow the ticks that were changed, and gain no table that the probe gains for another action."""
        gained = [table for table in self.included if table not in self.were_included]
        lost = set(self.were_included) - set(self.included)
        for action in self.existing:
            reads = _reach_of(action, self.listed)
            if reads is None and not lost:
                continue
            had = self.included if reads is None else reads
            wanted = [table for table in _joined(had, gained) if table not in lost]
            if wanted != _reach_of(action, self.probe_list):
                changes.watch(action)
                save_state(action, state_of(action) | {"definition": action.definition | {KEY: wanted}})


def _joined(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
