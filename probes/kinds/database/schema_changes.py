"""Noticing that a protection has lost its table or column, by comparing the database with what was seen before.

The gateway stores what was seen, as JSON:

    {"target": URL, "tables": [[SCHEMA, NAME]], "matched": {KEY: {ENTRY: [[SCHEMA, NAME]]}}}
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from probes.kinds.database.config import DatabaseConfig, matches
from probes.kinds.database.protection import Place

KnownTables = dict[str, Any]


def observation(
    config: DatabaseConfig, tables: Collection[Place], columns: list[tuple[str, str, str]]
) -> KnownTables:
    def named(entry: str) -> list[list[str]]:
        return _listed([table for table in tables if matches(entry.split("."), table)])

    def holding(entry: str) -> list[list[str]]:
        return _listed([column[:2] for column in columns if matches(entry.split("."), column)])

    matched = {
        "denied_tables": {entry: named(entry) for entry in config.denied_tables},
        "row_filters": {entry: named(entry) for entry in config.row_filters},
        "masked_columns": {entry: holding(entry) for entry in config.masked_columns},
    }
    return {"target": config.target, "tables": _listed(tables), "matched": matched}


def _listed(places: Collection[Any]) -> list[list[str]]:
    return [list(place) for place in sorted(_places(places))]


def _places(listed: Collection[Any]) -> set[Place]:
    return {(schema, name) for schema, name in listed}


@dataclass(frozen=True)
class Comparison:
    config: DatabaseConfig
    earlier: KnownTables
    now: KnownTables

    @classmethod
    def of(cls, config: DatabaseConfig, earlier: KnownTables | None, now: KnownTables) -> "Comparison":
        return cls(config, earlier if earlier and earlier["target"] == now["target"] else now, now)

    def _ever_matched(self, key: str, entry: str) -> set[Place]:
        return _places([*self.earlier["matched"][key].get(entry, ()), *self.now["matched"][key][entry]])

    def _lost(self) -> Iterator[tuple[str, str, Place]]:
        for key, entries in self.now["matched"].items():
            for entry, places in entries.items():
                yield from (
                    (key, entry, place) for place in sorted(self._ever_matched(key, entry) - _places(places))
                )

    def _vanished(self) -> dict[str, str]:
        """Each entry whose table is gone, with its key. One that names no table covers it under any name."""
        tables = _places(self.now["tables"])
        return {
            entry: key
            for key, entry, place in self._lost()
            if place not in tables and _table_in(key, entry) != "*"
        }

    def never_matched(self, *keys: str) -> list[str]:
        return [
            entry for key in keys for entry in self.now["matched"][key] if not self._ever_matched(key, entry)
        ]

    def withheld(self) -> dict[Place, str]:
        """The tables that may hold protected data under a new name, each with the reason."""
        tables = _places(self.now["tables"])
        found = {
            place: f"it has lost the column that `{key}` names as {entry}"
            for key, entry, place in self._lost()
            if place in tables
        }
        for entry, key in self._vanished().items():
            reason = f"it is new, and the table that `{key}` names as {entry} is gone"
            found |= dict.fromkeys(tables - _places(self.earlier["tables"]), reason)
        return found

    def stale_entries(self) -> list[str]:
        tables = _places(self.now["tables"])
        return sorted({*self._vanished(), *(entry for _, entry, place in self._lost() if place in tables)})

    def to_remember(self) -> KnownTables:
        tables = self.now["tables"]
        if self._vanished():
            tables = self.earlier["tables"]
        elif self.config.personal_credentials:  # each account may see other tables
            tables = _listed([*tables, *self.earlier["tables"]])
        matched = {
            key: {entry: _listed(self._ever_matched(key, entry)) for entry in entries}
            for key, entries in self.now["matched"].items()
        }
        return self.now | {"tables": tables, "matched": matched}


def _table_in(key: str, entry: str) -> str:
    return ["*", *entry.split(".")][-2 if key == "masked_columns" else -1]
