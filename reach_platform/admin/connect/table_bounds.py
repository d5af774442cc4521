"""The row filters and writable columns that an admin picks for a database, and what a person would then see."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent_reach import Request
from audit.chain import record
from audit.models import Kind
from audit.timeline import shown
from probes import outbound
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.connect.offers import Offer
from reach_platform.gateway.policy.callers import caller_for
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.manifest.export import probe_entry
from reach_platform.manifest.validation.drafts import SchemaErrors, draft_probe

_MOST_TABLES, _MOST_ROWS, _SECONDS, _BYTES = 10, 5, 10, 1_000_000


class PersonForm(forms.Form):
    person = Picker("users", label=gettext_lazy("See the picked tables as"), single=True)

    def user(self) -> User | None:
        names = self.cleaned_data["person"] if self.is_valid() else []
        return User.objects.filter(username__in=[name.removeprefix("user:") for name in names or ()]).first()


@dataclass(frozen=True)
class TableBounds:
    row_filters: dict[str, str]
    writable: dict[str, list[str]]
    were_included: list[str]  # in free reading, as the page showed

    @classmethod
    def of(cls, probe: Probe, offers: list[Offer], posted: QueryDict) -> "TableBounds":
        """What the page did not show stays as it is."""
        filters, writable = dict(probe.config.get("row_filters", {})), dict(probe.config.get("writable", {}))
        were_included, chosen = posted.getlist("were_included"), posted.getlist("chosen")
        for offer in offers:
            if not offer.is_action and (key := f"filter:{offer.table}") in posted:
                filters[offer.table] = str(posted[key]).strip()
                kept = [name for name in writable.get(offer.table, ()) if name not in offer.columns]
                ticked = posted.getlist(f"writable:{offer.table}")
                writable[offer.table] = [*kept, *(name for name in offer.columns if name in ticked)]
                if offer.table in were_included and offer.entry["name"] not in chosen:
                    del writable[offer.table]
        return cls(
            {table: condition for table, condition in filters.items() if condition},
            {table: columns for table, columns in writable.items() if columns},
            were_included,
        )

    @property
    def keys(self) -> dict[str, Any]:
        return {"row_filters": self.row_filters or None, "writable": self.writable or None}

    def keys_of(self, offer: Offer) -> dict[str, Any]:
        return {"row_filters": True} if offer.table in self.row_filters else {}

    def fault(self, probe: Probe, picked: list[Offer]) -> str:
        for offer in picked:
            if offer.table in self.writable and offer.needs.get("permissions") in (["update"], ["insert"]):
                message = _(
                    "“%s” can set columns that you did not tick. Pick an action under Free changes instead."
                )
                return message % offer.entry["title"]
        changes = any(offer.writes and offer.entry.get("operation") for offer in picked)
        if changes and not self.writable:
            return _("Tick the columns that may be changed, under their table.")
        if self.writable and not (changes or probe.config.get("writable")):
            return _("Also pick an action under Free changes, at the end of the list.")
        return ""

    def seen_by(self, user: User, probe: Probe, tables: list[str], *, actor: str) -> list[dict[str, Any]]:
        """Nothing is saved."""
        keys = {
            "row_filters": self.row_filters,
            "allowed_tables": tables,
            "permissions": ["select"],
            "writable": {},
        }
        try:
            config = draft_probe(probe_entry(probe) | keys).row.config
        except SchemaErrors as error:
            return [{"table": error.faults[0].path[-1], "error": error.faults[0].message}]
        draft = copy(probe)
        draft.config = config
        vars(draft).pop("kind", None)
        action = Action(probe=draft, definition={"operation": "select"})
        return [{"table": table} | _sample(action, user, table, actor) for table in tables[:_MOST_TABLES]]


def _sample(action: Action, user: User, table: str, actor: str) -> dict[str, Any]:
    caller, found = None if action.overrides else caller_for(action, user), []
    for params in ({"aggregates": [{"function": "count"}]}, {"limit": _MOST_ROWS}):
        body = {"target": f"{action.probe.config['target']}: {table}", "as": grants.label(user)}
        requested = record(Kind.TOOLS_REQUESTED, body, actor=actor, probe=action.probe.slug)
        request = Request(
            "", "", {"table": table} | params, False, _SECONDS, _BYTES, caller, definition=action.definition
        )
        outcome = outbound.run("invoke", action.probe, recorded=requested, timeout=_SECONDS, request=request)
        if outcome.error:
            return {"error": for_people(outcome.error["message"])}
        found.append(outcome.result)
    shaping = shaping_for(action, user)
    rows = (shaping.result(found[1]) if shaping else found[1]).get("rows", [])
    return {
        "count": found[0]["rows"][0]["count"],
        "columns": list(rows[0]) if rows else [],
        "rows": [[shown(value)[:80] for value in row.values()] for row in rows],
    }
