"""Putting back the rows that a write changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from agent_reach import ProbeError, exact_json
from probes.kinds.database.binding import bind
from probes.kinds.database.describing import describe
from probes.kinds.database.sessions import MASK, Session
from probes.kinds.database.tables import Row, batches, from_json
from probes.kinds.database.undo import INVERSE, Written
from probes.kinds.undo import Blocker, CannotUndo, changed_since, no_longer_undoable
from probes.kinds.values import plain

_MOST_SHOWN = 1000
Sql = tuple[str, list[Any]]  # as `Table.run` takes it


class Restorer:
    """Puts a record back. `check` and `restore` belong in one transaction.

    `written` and `values` are the write's own. It must still reach its rows, or they are someone else's by now.
    """

    def __init__(
        self,
        session: Session,
        record: dict[str, Any],
        written: Written,
        values: dict[str, Any],
        row_filter: str,
    ) -> None:
        self._session, self._changes = session, record["changes"]
        self._written, self._values, self._row_filter = written, values, row_filter
        if (
            record["target"] != session.config.target
            or session.protection.refusal(record["schema"], record["table"])
            or written.table.casefold() != record["table"].casefold()
        ):
            raise no_longer_undoable(Blocker.OTHER_TARGET)
        try:
            self._table = table = describe(session, record["schema"], record["table"])
        except CannotUndo as error:
            raise no_longer_undoable(error.blocker) from None
        self._keyed = [old or new for old, new in self._changes]
        old, new = self._changes[0]
        self._verb = "update" if old and new else "insert" if old else "delete"
        if table.key != record["key"] or {n for row in self._keyed for n in row} - {
            c.name for c in table.columns
        }:
            raise no_longer_undoable(Blocker.TABLE)
        if self._verb != INVERSE[written.verb]:
            raise no_longer_undoable(Blocker.STATEMENT)
        if self._verb in table.triggers:
            raise no_longer_undoable(Blocker.TRIGGER)
        if self._verb == "update":
            table.narrow_to({name for row in self._keyed for name in row})

    def _holds(self, side: int, now: list[Row | None]) -> bool:
        pairs = zip((change[side] for change in self._changes), now, strict=True)
        return all(
            row is None if wanted is None else row is not None and row | wanted == row
            for wanted, row in pairs
        )

    def _all_meet(self, conditions: list[str]) -> bool:
        table, statement = self._table, self._written.statement
        if not (tests := "".join(f" AND ({condition}\n)" for condition in conditions if condition)):
            return True
        source = statement.clauses["table"][0] if statement and statement.verb != "insert" else table.sql
        tests, values = bind(tests, self._session.config.dialect, self._values, for_driver=False)
        for rows in batches(self._keyed):
            keys, key_values = table.matching(table.key, [*map(table.key_of, rows)])
            sql = f"SELECT count(*) FROM {source} WHERE ({keys}){tests}"
            if table.run(sql, [*key_values, *map(self._session.value, values)]).scalar_one() != len(rows):
                return False
        return True

    def check(self, *, lock: bool) -> None:
        """Raises changed_since. A row that has come to refer to one of these is a later change too."""
        table = self._table
        now = table.read(self._keyed, lock=lock)
        if not self._holds(1, now):
            raise changed_since()
        restored = {name for row in self._keyed for name in row} - set(table.key)
        # The rest of the condition is about what the write changed, so it can hold only once that is put back.
        statement = self._written.statement
        untouched = statement.conditions_without(restored) if statement and self._verb == "update" else []
        if self._verb != "insert" and not self._all_meet([self._row_filter, *untouched]):
            raise changed_since()
        affected = [
            r
            for r in table.references
            if self._verb == "delete" or (self._verb == "update" and restored & set(r.to))
        ]
        if table.is_referred_to([row for row in now if row], affected, lock=lock):
            raise changed_since()

    def restore(self) -> dict[str, Any]:
        self.check(lock=True)
        with self._keeping_zero_ids():
            self._put_back([self._statement_for(*change) for change in reversed(self._changes)])
        if self._table.dialect == "postgres" and not self._attempt(("SET CONSTRAINTS ALL IMMEDIATE", [])):
            raise changed_since()
        if not self._holds(0, self._table.read(self._keyed, lock=True)):
            raise ProbeError(
                "The database did not store the old values exactly, so nothing was changed.",
                callers_fault=True,
            )
        statement = self._written.statement
        own = statement.clauses.get("where", []) if statement else [self._row_filter]
        if self._verb != "delete" and not self._all_meet(own):
            raise changed_since()
        return {"rows_affected": len(self._changes)}

    @contextmanager
    def _keeping_zero_ids(self) -> Iterator[None]:
        """MySQL would take an id of 0 as a request for the next one."""
        if self._table.dialect != "mysql":
            yield
            return
        mode = self._table.run("SELECT @@sql_mode").scalar_one()
        self._table.run("SET sql_mode = \0", [f"{mode},NO_AUTO_VALUE_ON_ZERO".lstrip(",")])
        try:
            yield
        finally:
            self._table.run("SET sql_mode = \0", [mode])

    def _put_back(self, waiting: list[Sql]) -> None:
        if self._attempt(*waiting):
            return
        while waiting:  # a row can need another first, by a foreign key or a unique value
            blocked = [one for one in waiting if not self._attempt(one)]
            if len(blocked) == len(waiting):
                raise changed_since()
            waiting = blocked[::-1]

    def _attempt(self, *statements: Sql) -> bool:
        try:
            with self._session.connection.begin_nested():
                for sql, values in statements:
                    self._table.run(sql, values)
        except sa.exc.IntegrityError:
            return False
        return True

    def _statement_for(self, old: Row | None, new: Row | None) -> Sql:
        table = self._table
        condition, key = table.matching(table.key, [table.key_of(old or new or {})])
        if old is None:
            return f"DELETE FROM {table.sql} WHERE {condition}", key
        stored = {
            name: table.storing(name, value) for name, value in old.items() if not (new and name in table.key)
        }
        values = [value for _, some in stored.values() for value in some]
        if new is None:
            names, places = ", ".join(map(table.quoted, stored)), ", ".join(sql for sql, _ in stored.values())
            identity = " OVERRIDING SYSTEM VALUE" * (table.dialect == "postgres")
            return f"INSERT INTO {table.sql} ({names}){identity} VALUES ({places})", values
        sets = [f"{table.quoted(name)} = {sql}" for name, (sql, _) in stored.items()]
        sets += [
            f"{table.quoted(c.name)} = {table.quoted(c.name)}"
            for c in table.columns
            if c.sets_itself and c.name not in old
        ]
        return f"UPDATE {table.sql} SET {', '.join(sets)} WHERE {condition}", [*values, *key]

    def state(self) -> dict[str, Any]:
        """The rows as they are, shaped like the snapshot of any write."""
        return self._shown(self._table.read(self._keyed[: self._shown_count()], lock=False))

    @property
    def count(self) -> int:
        return len(self._changes)

    @property
    def key(self) -> list[str]:
        return self._table.key

    def predicted(self) -> dict[str, Any]:
        now = self._table.read(self._keyed[: self._shown_count()], lock=False)
        return self._shown(
            [old and (row or {}) | old for (old, _), row in zip(self._changes, now, strict=False)]
        )

    def _shown_count(self) -> int:
        """As many as fit in one answer, with room to spare."""
        sizes = accumulate(len(exact_json.dumps(change).encode()) for change in self._changes[:_MOST_SHOWN])
        return sum(size < self._session.size // 3 for size in sizes)

    def _shown(self, rows: list[Row | None]) -> dict[str, Any]:
        masked = self._session.protection.inherited_masks(self._written.schema, self._written.table)
        shown = [
            {
                name: MASK if name.casefold() in masked else plain(from_json(value))
                for name, value in row.items()
            }
            for row in rows
            if row
        ]
        return {
            "columns": [column.name for column in self._table.columns],
            "rows": shown,
            "truncated": False,
            "more": len(self._changes) - len(rows),
        }
