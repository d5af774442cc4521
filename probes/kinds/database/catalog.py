"""What a database holds, as far as its probe's protections depend on it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from probes.kinds.database.protection import Place, Relation
from probes.kinds.database.sessions import Session

_POSTGRES = """FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace {}
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'"""
# The tables in which SQLite's full-text and spatial indexes keep their rows.
_SHADOW = re.compile("(.*)_(content|data|idx|docsize|config|segments|segdir|stat|node|rowid|parent)")


@dataclass(frozen=True)
class Catalog:
    """MySQL lists only `schemas`, since its other schemas are other databases."""

    session: Session
    schemas: Collection[str]

    def _run(self, sql: str, *values: Any) -> list[Any]:
        return list(self.session.connection.exec_driver_sql(sql, values))

    def relations(self) -> dict[Place, Relation]:
        read = {"postgres": self._postgres, "mysql": self._mysql, "sqlite": self._sqlite}
        return read[self.session.config.dialect]()

    def _postgres(self) -> dict[Place, Relation]:
        rows = self._run(
            f"""SELECT c.oid, nspname, relname, relkind NOT IN ('r', 'p'), pg_catalog.pg_table_is_visible(c.oid),
                ARRAY(SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid) {_POSTGRES.format("")}"""
        )
        places = {oid: (schema, name) for oid, schema, name, *_ in rows}
        return {
            places[oid]: Relation(is_view, on_path, [places[one] for one in parents if one in places])
            for oid, _, _, is_view, on_path, parents in rows
        }

    def _mysql(self) -> dict[Place, Relation]:
        rows = self._run(
            """SELECT table_schema, table_name, table_type = 'VIEW' OR engine IN ('MRG_MYISAM', 'FEDERATED')
            FROM information_schema.tables WHERE table_schema IN %s""",
            tuple(self.schemas),
        )
        own = self.session.config.database.casefold()
        return {(schema, name): Relation(bool(view), schema.casefold() == own) for schema, name, view in rows}

    def _sqlite(self) -> dict[Place, Relation]:
        # Views and virtual tables have no pages of their own.
        listed = "SELECT name, ifnull(rootpage, 0) = 0 FROM sqlite_master WHERE type IN ('table', 'view')"
        is_view = dict(self._run(listed))
        return {
            ("main", name): Relation(
                bool(view or ((shadow := _SHADOW.fullmatch(name)) and is_view.get(shadow[1])))
            )
            for name, view in is_view.items()
        }

    def columns_named(self, names: Collection[str]) -> list[tuple[str, str, str]]:
        """Schema, table and column. It may give more columns than those."""
        dialect = self.session.config.dialect
        if not names:
            return []
        if dialect == "postgres":
            source = _POSTGRES.format("JOIN pg_catalog.pg_attribute ON attrelid = c.oid")
            # What lower() does beyond ASCII depends on the database's locale.
            wanted = "lower(attname) = ANY(%s) OR attname !~ '^[ -~]*$'"
            return self._run(
                f"SELECT nspname, relname, attname {source} AND ({wanted})", [n.lower() for n in names]
            )
        if dialect == "mysql":
            return self._run(
                """SELECT table_schema, table_name, column_name FROM information_schema.columns
                WHERE table_schema IN %s AND lower(column_name) IN %s""",
                tuple(self.schemas),
                tuple(name.lower() for name in names),
            )
        return [
            (*place, column) for place in self._sqlite() for column in self.session.sqlite_columns(place[1])
        ]
