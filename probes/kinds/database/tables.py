"""A table as undo needs it: its key, what a write to it sets off, and its values in a form that loses nothing."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

from sqlglot import exp

from probes.kinds.database.sessions import Session

Row = dict[str, Any]
_KEYS_AT_ONCE = 100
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

    @property
    def dialect(self) -> str:
        return self.session.config.dialect

    @property
    def sql(self) -> str:
        return self.quoted(self.schema, self.name)

    def quoted(self, *names: str | None) -> str:
        return ".".join(_quoted(name, self.dialect) for name in names if name)

    def run(self, sql: str, values: Iterable[Any] = ()) -> Any:
        """`values` take the places of the NULs in `sql`, a character that no name can hold."""
        text = (
            sql.replace("\0", "?") if self.dialect == "sqlite" else sql.replace("%", "%%").replace("\0", "%s")
        )
        return self.session.connection.exec_driver_sql(text, tuple(values))

    def exact(self, names: Iterable[str]) -> str:
        """A select list, to be read with `row_from`. Its aliases keep it from hiding a statement's own columns."""
        return ", ".join(f"{part} AS reach_{place}" for place, part in enumerate(self.exact_parts(names)))

    def exact_parts(self, names: Iterable[str]) -> list[str]:
        types = {column.name: column.type for column in self.columns}
        return [part for name in names for part in self._exact(self.quoted(name), types[name])]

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

    def storing(self, name: str, value: Any) -> tuple[str, list[Any]]:
        """SQL for a value that was read from this column. MySQL would read a DECIMAL in JSON back as a double."""
        is_json = isinstance(value, str) and any(
            one.name == name and one.type == "json" for one in self.columns
        )
        exact = list(_decimals(json.loads(value, parse_float=_decimal_or_float), "$")) if is_json else []
        if not exact:
            return self.place(value), [from_json(value)]
        return "JSON_REPLACE(\0" + ", \0, \0" * len(exact) + ")", [
            value,
            *(one for pair in exact for one in pair),
        ]

    def cascading(self, verb: str, assigned: Collection[str]) -> list[Reference]:
        """Those through which this write could change other rows."""
        changed = {name.casefold() for name in assigned}
        return [
            reference
            for reference in self.references
            if verb in reference.cascades
            and (verb == "delete" or changed & {name.casefold() for name in reference.to})
        ]

    def is_harmless(self, trigger: str) -> bool:
        return trigger.casefold() in map(str.casefold, self.session.config.harmless_triggers)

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


@lru_cache(maxsize=4096)
def _quoted(name: str, dialect: str) -> str:
    return str(exp.to_identifier(name, quoted=True).sql(dialect))


def _decimals(value: Any, path: str) -> Iterator[tuple[str, Decimal]]:
    """Those in a JSON value that a double would show otherwise, each with its path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _decimals(item, f"{path}.{json.dumps(name, ensure_ascii=False)}")
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _decimals(item, f"{path}[{place}]")
    elif isinstance(value, Decimal):
        yield path, value


def _decimal_or_float(text: str) -> Any:
    return float(text) if "e" in text.lower() or repr(float(text)) == text else Decimal(text)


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
