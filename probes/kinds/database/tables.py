"""A table as undo needs it: its key, what a write to it sets off, and its values in a form that loses nothing."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sqlglot import exp

from probes.kinds.database.mysql_grants import has_privilege
from probes.kinds.database.sessions import Session
from probes.kinds.undo import Blocker, CannotUndo

Row = dict[str, Any]
_KEYS_AT_ONCE = 100
_VERBS = ("insert", "update", "delete")
# MySQL's driver returns these whole. Any other type goes as text, which the server parses back.
_MYSQL_EXACT = re.compile(
    r".*int$|decimal|double|bit|.*binary|.*blob|.*geometry.*|.*point|.*linestring|.*polygon"
)


@dataclass(frozen=True)
class Column:
    name: str
    type: str = ""
    generated: bool = False
    sets_itself: bool = False  # MySQL's ON UPDATE


@dataclass(frozen=True)
class Reference:
    """Another table's foreign key to this one."""

    table: str  # as SQL
    columns: list[str]
    to: list[str]
    cascades: set[str]  # the verbs that change its rows too
    hides_rows: bool = False  # from this account, though a cascade reaches them


@dataclass
class Table:
    session: Session
    schema: str | None
    name: str
    columns: list[Column] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    triggers: set[str] = field(default_factory=set)  # by verb
    references: list[Reference] = field(default_factory=list)
    returns_inserted: bool = True
    can_lock: bool = True
    keeps_keys: bool = (
        False  # so PostgreSQL can take the weaker lock, which lets other tables refer to a row meanwhile
    )

    @classmethod
    def describe(cls, session: Session, schema: str | None, name: str) -> "Table":
        """Raises CannotUndo."""
        table = cls(session, schema, name)
        describers = {"postgres": _describe_postgres, "mysql": _describe_mysql, "sqlite": _describe_sqlite}
        ordinary = describers[table.dialect](table)
        if not (ordinary and table.key):
            raise CannotUndo(Blocker.TABLE)
        return table

    @property
    def dialect(self) -> str:
        return self.session.config.dialect

    @property
    def sql(self) -> str:
        return self.quoted(self.schema, self.name)

    def quoted(self, *names: str | None) -> str:
        return ".".join(exp.to_identifier(name, quoted=True).sql(self.dialect) for name in names if name)

    def run(self, sql: str, values: Iterable[Any] = ()) -> Any:
        """`values` take the places of the NULs in `sql`, a character that no name can hold."""
        text = (
            sql.replace("\0", "?") if self.dialect == "sqlite" else sql.replace("%", "%%").replace("\0", "%s")
        )
        return self.session.connection.exec_driver_sql(text, tuple(values))

    def exact(self, names: Iterable[str]) -> str:
        """A select list, to be read with `row_from`. Its aliases keep it from hiding a statement's own columns."""
        types = {column.name: column.type for column in self.columns}
        listed = (part for name in names for part in self._exact(self.quoted(name), types[name]))
        return ", ".join(f"{part} AS reach_{place}" for place, part in enumerate(listed))

    def _exact(self, column: str, kind: str) -> list[str]:
        if self.dialect == "postgres":
            return [f"CAST({column} AS text)"]
        if self.dialect == "sqlite":  # its text need not be UTF-8, and then looks like a blob
            return [column, f"typeof({column})"]
        if kind == "float":
            return [f"{column} + 0e0"]
        return [column if _MYSQL_EXACT.fullmatch(kind) else f"CAST({column} AS CHAR)"]

    def width(self, names: Sequence[str]) -> int:
        return len(names) * (2 if self.dialect == "sqlite" else 1)

    def row_from(self, names: Sequence[str], cells: Sequence[Any]) -> Row:
        typed = (
            zip(cells[::2], cells[1::2], strict=True)
            if self.dialect == "sqlite"
            else ((cell, "") for cell in cells)
        )
        return {name: _as_json(*cell) for name, cell in zip(names, typed, strict=True)}

    def place(self, value: Any) -> str:
        return "CAST(\0 AS TEXT)" if isinstance(value, dict) and "text" in value else "\0"

    def matching(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
        tests = (
            " AND ".join(
                f"{self.quoted(name)} = {self.place(value)}" for name, value in zip(names, row, strict=True)
            )
            for row in rows
        )
        return " OR ".join(f"({test})" for test in tests), [from_json(value) for row in rows for value in row]

    def key_of(self, row: Row) -> list[Any]:
        return [row[name] for name in self.key]

    def lock_clause(self, lock: bool) -> str:
        if not lock or self.dialect == "sqlite":
            return ""
        return " FOR NO KEY UPDATE" if self.keeps_keys and self.dialect == "postgres" else " FOR UPDATE"

    def narrow_to(self, names: Iterable[str]) -> None:
        """For an UPDATE, so that a large column which it leaves alone is never read."""
        changed = {name.casefold() for name in names}
        referred_to = {name.casefold() for reference in self.references for name in reference.to}
        wanted = changed | referred_to | {name.casefold() for name in self.key}
        self.columns = [
            column for column in self.columns if column.name.casefold() in wanted or column.sets_itself
        ]
        self.keeps_keys = not changed & (referred_to - {name.casefold() for name in self.key})

    def read(self, rows: Sequence[Row], *, lock: bool) -> list[Row | None]:
        """Each of these rows as it is now, found by its key."""
        names, found = [column.name for column in self.columns], {}
        for batch in batches(rows):
            condition, values = self.matching(self.key, [*map(self.key_of, batch)])
            for cells in self.run(
                f"SELECT {self.exact(names)} FROM {self.sql} WHERE {condition}{self.lock_clause(lock)}",
                values,
            ):
                row = self.row_from(names, cells)
                found[repr(self.key_of(row))] = row
        return [found.get(repr(self.key_of(row))) for row in rows]

    def is_referred_to(self, rows: Sequence[Row], references: Iterable[Reference], *, lock: bool) -> bool:
        """By any row but these themselves."""
        for reference in references:
            if rows and reference.hides_rows and reference.cascades:
                return True
            for batch in batches(rows):
                wanted = [[row[name] for name in reference.to] for row in batch]
                condition, values = self.matching(reference.columns, wanted)
                own = [repr(self.key_of(row)) for row in rows] if reference.table == self.sql else []
                listed = self.exact(self.key) if own else "1"
                # Without a lock, MySQL would answer from the transaction's first view of the data.
                sql = f"SELECT {listed} FROM {reference.table} WHERE {condition} LIMIT {len(own) + 1}"
                for cells in self.run(
                    sql + " LOCK IN SHARE MODE" * (lock and self.dialect == "mysql"), values
                ).all():
                    if not own or repr(self.key_of(self.row_from(self.key, cells))) not in own:
                        return True
        return False


def batches(rows: Sequence[Row]) -> list[Sequence[Row]]:
    return [rows[start : start + _KEYS_AT_ONCE] for start in range(0, len(rows), _KEYS_AT_ONCE)]


def _as_json(value: Any, stored_as: str) -> Any:
    if isinstance(value, bytes):
        return {"text" if stored_as == "text" else "base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return {"float": repr(value)}
    return {"decimal": str(value)} if isinstance(value, Decimal) else value


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, text)] = value.items()
    return float(text) if kind == "float" else Decimal(text) if kind == "decimal" else base64.b64decode(text)


def _cascades(on_update: str, on_delete: str) -> set[str]:
    """A rule that the account may not see is taken to cascade."""
    inert = ("a", "r", "NO ACTION", "RESTRICT")
    return {verb for verb, rule in (("update", on_update), ("delete", on_delete)) if rule not in inert}


def _describe_postgres(table: Table) -> bool:
    [(oid, table.schema, ordinary, secured, table.can_lock)] = table.run(
        """SELECT c.oid, nspname, (relkind = 'p' OR relkind = 'r' AND NOT relhassubclass) AND NOT relhasrules,
            relrowsecurity, has_any_column_privilege(c.oid, 'UPDATE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = CAST(\0 AS regclass)""",
        [table.sql],
    )
    table.returns_inserted = not secured  # a policy could refuse RETURNING, and with it the write
    listed = """SELECT attname, attgenerated <> '' FROM pg_attribute
        WHERE attrelid = \0 AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    table.columns = [Column(name, generated=generated) for name, generated in table.run(listed, [oid])]

    def names(numbers: str, of: str) -> str:
        return f"""ARRAY(SELECT CAST(attname AS text) FROM unnest({numbers}) WITH ORDINALITY k(number, place)
            JOIN pg_attribute ON attrelid = {of} AND attnum = number ORDER BY place)"""

    constraints = f"""SELECT contype = 'p', nspname, relname, {names("conkey", "conrelid")}, {names("confkey", "confrelid")},
            row_security_active(conrelid), confupdtype, confdeltype
        FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE contype = 'p' AND conrelid = \0 OR contype = 'f' AND confrelid = \0"""
    for is_key, schema, name, columns, to, hides, *rules in table.run(constraints, [oid, oid]):
        if is_key:
            table.key = columns
        else:
            table.references.append(
                Reference(table.quoted(schema, name), columns, to, _cascades(*rules), hides)
            )
    triggers = """SELECT tgtype FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'
        AND (tgrelid = \0 OR tgrelid IN (SELECT relid FROM pg_partition_tree(CAST(\0 AS regclass))))"""
    bits = {"insert": 4, "delete": 8, "update": 16}
    table.triggers = {
        verb for (kind,) in table.run(triggers, [oid, table.sql]) for verb in bits if kind & bits[verb]
    }
    return bool(ordinary)


def _describe_mysql(table: Table) -> bool:
    table.schema = table.schema or table.session.config.database
    table.returns_inserted = table.session.is_mariadb

    def listed(columns: str, source: str, prefix: str = "table", more: str = "") -> list[Any]:
        sql = f"SELECT {columns} FROM information_schema.{source} WHERE {prefix}_schema = \0 AND {prefix}_name = \0 {more}"
        return list(table.run(sql, [table.schema, table.name]))

    for name, kind, extra in listed(
        "column_name, data_type, lower(extra)", "columns", more="ORDER BY ordinal_position"
    ):
        generated = bool(re.search("(virtual|stored) generated", extra))
        table.columns.append(Column(name, kind, generated, "on update" in extra))
    in_key = "AND constraint_name = 'PRIMARY' ORDER BY ordinal_position"
    table.key = [name for (name,) in listed("column_name", "key_column_usage", more=in_key)]
    triggers = """SELECT lower(event_manipulation) FROM information_schema.triggers
        WHERE event_object_schema = \0 AND event_object_table = \0"""
    table.triggers = {verb for (verb,) in table.run(triggers, [table.schema, table.name])}
    if not table.session.is_mariadb and not has_privilege(table.session, "TRIGGER", table.schema, table.name):
        table.triggers = set(_VERBS)
    links = listed(
        "k.table_schema, k.table_name, k.constraint_name, update_rule, delete_rule, column_name, referenced_column_name",
        """key_column_usage k LEFT JOIN information_schema.referential_constraints r
            ON r.constraint_schema = k.constraint_schema AND r.constraint_name = k.constraint_name""",
        "k.referenced_table",
        "ORDER BY ordinal_position",
    )
    _add_references(table, links)
    if not has_privilege(
        table.session, "SELECT", table.schema
    ):  # so a table that it cannot see may refer to this
        unique = [name for (name,) in listed("column_name", "statistics", more="AND non_unique = 0") if name]
        table.references.append(Reference("", [], unique, {"update", "delete"}, hides_rows=True))
    return listed("engine, table_type", "tables") == [("InnoDB", "BASE TABLE")]  # others cannot roll back


def _describe_sqlite(table: Table) -> bool:
    objects = (
        "SELECT type, tbl_name, sql FROM sqlite_master WHERE tbl_name = \0 COLLATE NOCASE AND sql NOT NULL"
    )
    ordinary = False
    for kind, name, sql in table.run(objects, [table.name]).all():
        if kind == "table":
            table.name, ordinary = (
                name,
                not re.search(r"ON\s+CONFLICT\s+REPLACE|^CREATE\s+VIRTUAL", sql, re.I),
            )
        elif kind == "trigger":
            event = re.search(r"\b(insert|update|delete)\s+(?:on|of)\b", sql, re.I)
            table.triggers |= {event[1].lower()} if event else set(_VERBS)
    columns = table.run("SELECT name, pk, hidden FROM pragma_table_xinfo(\0)", [table.name]).all()
    table.schema, table.columns = None, [Column(name, generated=bool(hidden)) for name, _, hidden in columns]
    table.key = [name for name, place, _ in sorted(columns, key=lambda column: column[1]) if place]
    links = """SELECT NULL, m.name, id, on_update, on_delete, "from", "to", seq
        FROM sqlite_master m, pragma_foreign_key_list(m.name)
        WHERE m.type = 'table' AND "table" = \0 COLLATE NOCASE ORDER BY seq"""
    spelt = {column.name.casefold(): column.name for column in table.columns}
    found = table.run(links, [table.name]).all() if table.key else []
    try:
        _add_references(
            table, [(*link, spelt[to.casefold()] if to else table.key[place]) for *link, to, place in found]
        )
    except LookupError:  # SQLite accepts a foreign key to columns that do not exist
        return False
    return ordinary


def _add_references(table: Table, links: Iterable[Sequence[Any]]) -> None:
    """A link is one column of a foreign key."""
    found: dict[Any, Reference] = {}
    for schema, name, constraint, on_update, on_delete, column, to in links:
        blank = Reference(table.quoted(schema, name), [], [], _cascades(on_update, on_delete))
        reference = found.setdefault((schema, name, constraint), blank)
        reference.columns.append(column)
        reference.to.append(to)
    table.references = list(found.values())
