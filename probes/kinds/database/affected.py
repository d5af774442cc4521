"""Reading the rows that a write changes, and working out what it would leave in them."""

import base64
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlglot import exp

from probes.kinds.database.sessions import MASK, Session
from probes.kinds.database.statements import Statement, name_of, stored_name
from probes.sandbox import progress

_MOST_OBSERVED = 500
_COMPUTED = "(computed by the database)"


class Affected:
    """The rows that a single-table UPDATE or DELETE matches. It only reads.

    Masked columns come back whole, so that the gateway can see them change. It hides them before storing anything.
    """

    def __init__(
        self, session: Session, statement: Statement, values: dict[str, Any], *, max_rows: int
    ) -> None:
        self._session, self._statement, self._values = session, statement, values
        self._limit = min(max_rows, _MOST_OBSERVED)
        table = statement.tree.this
        schema = table.args.get("db")
        self._place = (
            stored_name(table.this, statement.dialect),
            schema and stored_name(schema, statement.dialect),
        )
        self._masked = session.protection.inherited_masks(*name_of(table))
        try:
            key = sa.inspect(session.connection).get_pk_constraint(*self._place)
            self.key = key["constrained_columns"]
        except sa.exc.NoSuchTableError:
            self.key = []

    def _quoted(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self._statement.dialect)

    def _source(self, condition: str | None = None) -> str:
        """What follows FROM. By default, the rows that the statement matches."""
        clauses = self._statement.clauses
        condition = condition or "".join(clauses.get("where", ()))
        return clauses["table"][0] + (f"\nWHERE {condition}" if condition else "")

    def _read(self, columns: str, source: str, values: dict[str, Any]) -> dict[str, Any]:
        sql = f"SELECT {columns}\nFROM {source}"
        sql += f"\nORDER BY {', '.join(map(self._quoted, self.key))}" if self.key else ""
        result = self._session.execute(f"{sql}\nLIMIT {self._limit + 1}", values, stream=False)
        return self._session.rows(result, limit=self._limit, masked=self._masked)

    def count(self) -> int:
        return int(
            self._session.execute(
                f"SELECT count(*) FROM {self._source()}", self._values, stream=False
            ).scalar_one()
        )

    def matching(self) -> dict[str, Any]:
        return self._read("*", self._source(), self._values)

    def again(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """By primary key, since the write may have changed what its condition tests."""
        if not self.key or not earlier["rows"]:
            return self.matching()
        values, alternatives = dict[str, Any](), []
        for row in earlier["rows"]:
            tests = []
            for column in self.key:
                name, value = f"key_{len(values)}", row[column]
                values[name] = base64.b64decode(value["base64"]) if isinstance(value, dict) else value
                tests.append(f"{self._quoted(column)} = :{name}")
            alternatives.append(f"({' AND '.join(tests)})")
        return self._read("*", self._source(" OR ".join(alternatives)), values)

    def predicted(self, state: dict[str, Any]) -> dict[str, Any] | None:
        """The rows as SET would leave them, computed by a SELECT. None where that cannot be done."""
        if self._statement.verb == "delete":
            return state | {"rows": []}
        assignments = self._statement.tree.expressions
        if not all(isinstance(pair.this, exp.Column) for pair in assignments):
            return None
        stored = {name.casefold(): name for name in state["columns"]}
        names = [stored.get(pair.this.name.casefold(), pair.this.name) for pair in assignments]
        sources = [text.partition("=")[2] for text in self._statement.clauses["set"]]
        if any(source.strip().upper() == "DEFAULT" for source in sources):
            return None
        new = self._assigned(state["columns"], list(zip(names, sources, strict=True)))
        return state | {
            "rows": [
                row | changed | self._recomputed({name for name in changed if changed[name] != row.get(name)})
                for row, changed in zip(state["rows"], new, strict=False)
            ]
        }

    def _assigned(self, columns: list[str], assignments: list[tuple[str, str]]) -> list[dict[str, Any]]:
        source, values = self._source(), dict[str, str]()
        table = self._statement.written_table
        reference = (table.args["alias"].this if table.alias else table.this).sql(self._statement.dialect)
        for (name, text), pair in zip(assignments, self._statement.assignments, strict=True):
            used = {column.name.casefold() for column in pair.expression.find_all(exp.Column)}
            if used & {earlier.casefold() for earlier in values} and self._assigns_in_order:
                listed = ", ".join(f"{values.get(c, self._quoted(c))} AS {self._quoted(c)}" for c in columns)
                source = f"(SELECT {listed} FROM {source}\n) AS {reference}"
                values = {earlier: self._quoted(earlier) for earlier in values}
            values[name] = self._as_stored(name, f"({text}\n)")
        listed = ", ".join(f"{text} AS new_{place}" for place, text in enumerate(values.values()))
        masks = {name: MASK for name in values if name.casefold() in self._masked}
        rows = self._read(listed, source, self._values)["rows"]
        return [dict(zip(values, row.values(), strict=True)) | masks for row in rows]

    @cached_property
    def _assigns_in_order(self) -> bool:
        """In MySQL, an assignment sees what those before it have set."""
        if self._statement.dialect != "mysql":
            return False
        mode = self._session.connection.exec_driver_sql("SELECT @@sql_mode").scalar_one()
        return "SIMULTANEOUS_ASSIGNMENT" not in mode

    @cached_property
    def _columns(self) -> dict[str, Any]:
        try:
            return {
                column["name"]: column
                for column in sa.inspect(self._session.connection).get_columns(*self._place)
            }
        except sa.exc.NoSuchTableError:
            return {}

    def _as_stored(self, name: str, value: str) -> str:
        """Rounded as its column rounds it."""
        kind, dialect = self._columns.get(name, {}).get("type"), self._statement.dialect
        if dialect == "sqlite":
            return value
        if isinstance(kind, sa.Integer):
            return f"CAST({value} AS {kind if dialect == 'postgres' else 'DECIMAL(20)'})"
        if isinstance(kind, sa.NUMERIC | sa.DECIMAL) and kind.precision:
            return f"CAST({value} AS DECIMAL({kind.precision}, {kind.scale or 0}))"
        return f"CAST({value} AS jsonb)" if dialect == "postgres" and isinstance(kind, sa.JSON) else value

    def _recomputed(self, changed: set[str]) -> dict[str, str]:
        """The generated columns that follow these."""
        return {
            name: _COMPUTED
            for name, column in self._columns.items()
            if any(
                source.casefold() in column.get("computed", {}).get("sqltext", "").casefold()
                for source in changed
            )
        }


def note_row_keys(state: dict[str, Any], key: list[str]) -> dict[str, Any]:
    """Tells the gateway which rows these are, so that writes to the same row take turns."""
    if key and state["rows"] and not (state["truncated"] or state.get("more")):
        progress.current.get().response["row_keys"] = [[row[name] for name in key] for row in state["rows"]]
    return state
