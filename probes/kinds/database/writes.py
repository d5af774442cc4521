"""Running a write within `max_rows`, and reading the rows that it changes."""

import base64
from typing import Any

import sqlalchemy as sa
from sqlglot import exp

from agent_reach import ProbeError
from probes.kinds.base import out_of_bounds
from probes.kinds.database.sessions import Session
from probes.kinds.database.statements import Statement
from probes.kinds.database.undo import Recorder
from probes.kinds.undo import hand_over

_MOST_OBSERVED = 500


def run(
    session: Session,
    statement: Statement,
    values: dict[str, Any],
    *,
    min_rows: int,
    max_rows: int,
    keep_undo: bool,
) -> dict[str, Any]:
    recorder = Recorder(session, statement, values, max_rows=max_rows, lock=True) if keep_undo else None
    result = session.execute(recorder.sql if recorder else statement.sql, values, stream=False)
    count, returned = result.rowcount, {}
    if recorder and recorder.reads_keys:
        count, own = recorder.take_keys(result)
        returned = session.rows(own, limit=max_rows, masked=statement.masked(session.config)) if own else {}
    elif result.returns_rows:
        returned = session.rows(result, limit=max_rows, masked=statement.masked(session.config))
        count = len(returned["rows"]) + returned["truncated"]
    elif session.config.dialect == "sqlite":  # its driver cannot count after a leading WITH
        count = session.connection.exec_driver_sql("SELECT changes()").scalar_one()
    elif session.config.dialect == "mysql" and statement.tree.args.get("conflict") and count == 2:
        single = isinstance(source := statement.tree.expression, exp.Values) and len(source.expressions) == 1
        count -= single  # MySQL counts an upsert's update twice
    if count > max_rows:
        raise out_of_bounds(
            f"This would change more than {max_rows} row(s), so it was rolled back. Narrow it."
        )
    require_rows(count, min_rows)
    if recorder:
        hand_over(recorder.record(count))
    return {"rows_affected": count, **returned}


def require_rows(count: int, min_rows: int) -> None:
    if count < min_rows:
        found = f"Only {count} of the {min_rows} rows needed match" if count else "No row matches"
        message = f"{found}, so nothing is changed. Check the values, and tell the user."
        raise ProbeError(message, code="too_few_rows", callers_fault=True)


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
        folds = statement.dialect == "postgres" and not table.this.quoted
        try:
            inspector = sa.inspect(session.connection)
            key = inspector.get_pk_constraint(table.name.lower() if folds else table.name, table.db or None)
            self._key = key["constrained_columns"]
        except sa.exc.NoSuchTableError:
            self._key = []

    def _quoted(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self._statement.dialect)

    def _read(self, columns: str, condition: str | None, values: dict[str, Any]) -> dict[str, Any]:
        sql = f"SELECT {columns}\nFROM {self._statement.clauses['table'][0]}"
        sql += f"\nWHERE {condition}" if condition else ""
        sql += f"\nORDER BY {', '.join(map(self._quoted, self._key))}" if self._key else ""
        result = self._session.execute(f"{sql}\nLIMIT {self._limit + 1}", values, stream=False)
        return self._session.rows(result, limit=self._limit, masked=set())

    def matching(self, columns: str = "*") -> dict[str, Any]:
        return self._read(columns, next(iter(self._statement.clauses.get("where", [])), None), self._values)

    def again(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """By primary key, since the write may have changed what its condition tests."""
        if not self._key or not earlier["rows"]:
            return self.matching()
        values, alternatives = dict[str, Any](), []
        for row in earlier["rows"]:
            tests = []
            for column in self._key:
                name, value = f"key_{len(values)}", row[column]
                values[name] = base64.b64decode(value["base64"]) if isinstance(value, dict) else value
                tests.append(f"{self._quoted(column)} = :{name}")
            alternatives.append(f"({' AND '.join(tests)})")
        return self._read("*", " OR ".join(alternatives), values)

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
        new = self.matching(", ".join(f"({source}\n) AS new_{place}" for place, source in enumerate(sources)))
        rows = [
            row | dict(zip(names, changed.values(), strict=True))
            for row, changed in zip(state["rows"], new["rows"], strict=False)
        ]
        return state | {"rows": rows}
