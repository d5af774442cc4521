"""The actions that a system offers, made from what was found there."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from probes.kinds.base import object_schema
from probes.models import Probe
from probes.naming import name_from
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.sources import suggestions

Entry = dict[str, Any]
_WIDEST: dict[str, Entry] = {
    "filesystem": {"read_only": False},
    "browser": {"operations": ["read", "click", "type", "wait"]},
    "database": {"permissions": ["select", "insert", "update", "delete"], "writable": {"*": "*"}},
}


@dataclass(frozen=True)
class Offer:
    entry: Entry  # as in a manifest
    group: str = ""
    writes: bool | None = False  # None where only the admin can tell
    needs: Entry = field(default_factory=dict)  # keys of the probe. A list is added to.
    table: str = ""
    detail: str = ""
    is_action: bool = True  # otherwise it only adds its table to free reading
    is_view: bool = False
    columns: list[str] = field(default_factory=list)  # of that table, which could be made writable

    @property
    def needs_source(self) -> list[str]:
        return [] if self.writes is False else suggestions.needs_source(self.entry.get("parameters", {}))

    def answered(self, *, only_reads: bool, is_trusted: bool, checks_sources: bool) -> "Offer":
        """With what the admin said of it."""
        entry = {key: value for key, value in self.entry.items() if key != "labels"}
        if self.writes is None and only_reads:
            entry["effect"] = "read"
        if is_trusted:
            entry["labels"] = []
        elif not self.writes:
            entry["labels"] = [UNTRUSTED]
        if checks_sources and self.needs_source and entry.get("effect") != "read":
            entry["needs_source"] = self.needs_source
        return replace(self, entry=entry)


def offers_of(probe: Probe, found: Any) -> list[Offer]:
    """`found` is what its kind's `survey` gave."""
    if probe.type == "mcp":
        return [
            Offer(
                {"name": name_from(f"{probe.slug}_{tool}"), "operation": tool},
                writes=None,
                needs={"allowed_tools": [tool]},
                detail=f"{said['description']} {_claim(said['hints'])}".strip(),
            )
            for tool, said in found.items()
        ]
    if probe.type == "http" and not (probe.config.get("allowed_paths") or probe.config.get("graphql")):
        return []
    widest = Probe(slug=probe.slug, type=probe.type, config=probe.config | _WIDEST.get(probe.type, {})).kind
    ready_made = [_ready_made(probe, widest, entry) for entry in widest.describe()]
    return [*(_database_offers(probe, found) if probe.type == "database" else ()), *ready_made]


def _claim(hints: Entry) -> str:
    if hints.get("readOnlyHint"):
        return _("Its server says that it only reads. Tick “only reads” if you agree.")
    return _("Its server says that it can delete or overwrite.") if hints.get("destructiveHint") else ""


def from_openapi(actions: list[Entry]) -> list[Offer]:
    return [
        Offer(
            entry,
            entry["path"].split("/")[1],
            entry.get("method", "GET") not in ("GET", "HEAD", "QUERY"),
            detail=f"{entry.get('method', 'GET')} {entry['path']}",
        )
        for entry in actions
    ]


def _ready_made(probe: Probe, kind: Any, entry: Entry) -> Offer:
    operation = entry.get("operation")
    definition = kind.definition({"operation": operation} if operation else {})
    writes = kind.effect(definition, entry.get("effect")) == "write"
    needs: dict[str, Entry] = {
        "filesystem": {"read_only": False} if writes else {},
        "browser": {"operations": [operation]},
        "database": {"permissions": [operation if writes else "select"]},
    }
    free = (
        _("Free changes: only of the columns ticked above")
        if writes
        else _("Free reading: only of the tables picked above")
    )
    group = free if probe.type == "database" else ""
    return Offer(entry, group, writes, needs.get(probe.type, {}), detail=entry.get("description", ""))


def _database_offers(probe: Probe, found: Entry) -> Iterator[Offer]:
    surveyed = {table["label"]: table for table in found["tables"]}
    view_note = _(
        "This is a view. It needs its own masks and row filter: those of its tables do not cover it."
    )
    for label in found["all"]:
        if label in surveyed:
            yield from _table_offers(probe, surveyed[label])
        entry = {"name": f"table:{label}", "title": _("Include %s in free reading") % label}
        table = surveyed.get(label, {})
        columns = (
            [one["name"] for one in table["columns"] if not one["is_set_by_database"]]
            if table.get("key")
            else []
        )
        is_view = label in found["views"]
        yield Offer(
            entry,
            label,
            table=label,
            detail=view_note * is_view,
            is_action=False,
            is_view=is_view,
            columns=columns,
        )


def _table_offers(probe: Probe, table: Entry) -> Iterator[Offer]:
    """One row at a time, by its primary key. Columns that a parameter cannot be named after are left out."""
    dialect, label = probe.kind.config.dialect, table["label"]
    usable = {
        c["name"]: c
        for c in table["columns"]
        if c["name"].isidentifier() and not c["name"].startswith("reach_")
    }
    key = table["key"]
    if not key or set(key) - usable.keys():
        return

    def quoted(name: str) -> str:
        return str(exp.to_identifier(name, quoted=True).sql(dialect))

    target = ".".join(map(quoted, [table["schema"], table["name"]] if "." in label else [table["name"]]))
    where = " AND ".join(f"{quoted(name)} = :{name}" for name in key)
    settable = [name for name, column in usable.items() if not column["is_set_by_database"]]
    # A parameter that is left out is NULL, which would replace a column's default.
    inserted = [name for name in settable if not usable[name]["has_default"]]
    changed = [name for name in settable if name not in key]
    sets = ", ".join(f"{quoted(name)} = COALESCE(:{name}, {quoted(name)})" for name in changed)
    values = f"({', '.join(map(quoted, inserted))}) VALUES ({', '.join(f':{name}' for name in inserted)})"
    statements = {
        "select": ("get", _("Look up a row of %s"), f"SELECT * FROM {target} WHERE {where}", key, key),
        "update": (
            "update",
            _("Change a row of %s"),
            f"UPDATE {target} SET {sets} WHERE {where}",
            changed and [*key, *changed],
            key,
        ),
        "insert": (
            "add",
            _("Add a row to %s"),
            f"INSERT INTO {target} {values}",
            inserted,
            [n for n in inserted if usable[n]["required"]],
        ),
        "delete": ("delete", _("Delete a row of %s"), f"DELETE FROM {target} WHERE {where}", key, key),
    }
    for verb, (word, title, sql, names, required) in statements.items():
        properties = {
            name: {"type": usable[name]["type"], "description": name.replace("_", " ")} for name in names
        }
        entry = {
            "name": name_from(f"{probe.slug}_{word}_{label}"),
            "title": (title % label)[:200],
            "description": title % label,
            "sql": sql,
            "parameters": object_schema(*required) | {"properties": properties},
        }
        entry |= {"min_rows": 1} if verb in ("update", "delete") else {}
        entry |= {"risk": ["delete"]} if verb == "delete" else {}
        if names:
            yield Offer(entry, label, verb != "select", {"permissions": [verb]}, label)
