"""Recording the rows that a write changes, in its own transaction, and putting them back."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate, zip_longest
from typing import Any

import sqlalchemy as sa

from agent_reach import ProbeError, exact_json
from probes.kinds.database.binding import bind
from probes.kinds.database.sessions import MASK, Session
from probes.kinds.database.statements import Statement, name_of, stored_name
from probes.kinds.database.tables import Row, Table, batches, from_json
from probes.kinds.undo import Blocker, CannotUndo, changed_since, no_longer_undoable
from probes.kinds.values import plain

MOST_ROWS, _MOST_SHOWN = 10_000, 200
_INVERSE = {"insert": "delete", "update": "update", "delete": "insert"}
_MYSQL_DEADLOCK = 1213


@contextmanager
def _savepoint(session: Session) -> Iterator[None]:
    """Only in PostgreSQL does a statement that fails spoil its transaction."""
    with session.connection.begin_nested() if session.config.dialect == "postgres" else nullcontext():
        yield


def _written_by(statement: Statement) -> tuple[str | None, str]:
    table, dialect = statement.written_table, statement.dialect
    return stored_name(table.args["db"], dialect) if table.db else None, stored_name(table.this, dialect)


class Recorder:
    """Whatever goes wrong here makes the write one that cannot be undone, and does not stop it."""

    def __init__(
        self, session: Session, statement: Statement, values: dict[str, Any], *, max_rows: int, lock: bool
    ) -> None:
        self._session, self._statement = session, statement
        self.blocker: Blocker | None = None
        self._before: list[Row] = []
        self._inserted: list[Row] = []
        with self._guarded():
            self._table = self._describe()
            if statement.verb == "insert":
                self._table.run(f"SELECT * FROM {self._table.sql} LIMIT 0")  # may this account read it?
            else:
                self._read_before(values, min(max_rows, MOST_ROWS), lock)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with _savepoint(self._session):
                yield
        except CannotUndo as error:
            self.blocker = error.blocker
        except sa.exc.DBAPIError as error:
            raw: Any = (
                None
                if error.connection_invalidated
                else self._session.connection.connection.driver_connection
            )
            deadlocked = error.orig and error.orig.args[:1] == (_MYSQL_DEADLOCK,)
            if raw is None or deadlocked or not getattr(raw, "in_transaction", True):
                raise  # the whole transaction is lost
            self.blocker = Blocker.UNREADABLE

    def _describe(self) -> Table:
        verb, table = self._statement.verb, Table.describe(self._session, *_written_by(self._statement))
        if table.triggers & {verb, _INVERSE[verb]}:
            raise CannotUndo(Blocker.TRIGGER)
        if verb == "insert" and not table.returns_inserted:
            raise CannotUndo(Blocker.TABLE)
        if verb == "insert" and any(one.hides_rows and "delete" in one.cascades for one in table.references):
            raise CannotUndo(Blocker.CASCADE)
        if not table.can_lock:
            raise CannotUndo(Blocker.UNREADABLE)
        if verb == "update":
            table.narrow_to(self._statement.assigned_columns)
        return table

    def _read_before(self, values: dict[str, Any], limit: int, lock: bool) -> None:
        table, statement = self._table, self._statement
        names = [column.name for column in table.columns]
        where = "".join(f"\nWHERE {condition}" for condition in statement.clauses.get("where", [])[:1])
        sql = f"SELECT {table.exact(names)} FROM {statement.clauses['table'][0]}{where}\nLIMIT {limit + 1}"
        found = self._session.execute(sql + table.lock_clause(lock), values, stream=False)
        self._before = [table.row_from(names, cells) for cells in found]
        if len(self._before) > MOST_ROWS:
            raise CannotUndo(Blocker.TOO_LARGE)
        if any(None in table.key_of(row) for row in self._before):
            raise CannotUndo(Blocker.TABLE)
        assigned = {column.casefold() for column in statement.assigned_columns}
        if assigned & {name.casefold() for name in table.key}:
            raise CannotUndo(Blocker.KEY_CHANGED)
        cascading = [
            reference
            for reference in table.references
            if statement.verb in reference.cascades
            and (statement.verb == "delete" or assigned & {name.casefold() for name in reference.to})
        ]
        if table.is_referred_to(self._before, cascading, lock=lock):
            raise CannotUndo(Blocker.CASCADE)

    @property
    def reads_keys(self) -> bool:
        return self._statement.verb == "insert" and not self.blocker

    @property
    def sql(self) -> str:
        """The write. An INSERT also returns the keys of its rows."""
        return (
            self._statement.returning(self._table.exact(self._table.key))
            if self.reads_keys
            else self._statement.sql
        )

    def take_keys(self, result: Any) -> tuple[int, Any]:
        """The number of rows, and what the statement itself returns, if anything."""
        frozen, table = result.freeze(), self._table
        own = len(frozen().keys()) - table.width(table.key)
        self._inserted = [table.row_from(table.key, cells[own:]) for cells in frozen()]
        return len(self._inserted), frozen().columns(*range(own)) if own else None

    def record(self, count: int) -> dict[str, Any] | Blocker:
        """After the write, which changed `count` rows."""
        if self.blocker is None:
            with self._guarded():
                changes = self._changes(count)
                table = self._table
                place = {"target": self._session.config.target, "schema": table.schema, "table": table.name}
                return place | {"key": table.key, "changes": changes} if changes else Blocker.NOTHING_CHANGED
        return self.blocker or Blocker.UNREADABLE

    def _changes(self, count: int) -> list[tuple[Row | None, Row | None]]:
        """Each row before and after. Of an updated row, only its key and what changed."""
        table, verb = self._table, self._statement.verb
        if count > MOST_ROWS:
            raise CannotUndo(Blocker.TOO_LARGE)
        after = table.read(self._inserted or self._before, lock=True)
        # Another transaction may have added a matching row since the rows were read.
        if len(after) != count or any((row is None) != (verb == "delete") for row in after):
            raise CannotUndo(Blocker.UNREADABLE)
        generated = {column.name for column in table.columns if column.generated} - set(table.key)
        changes = []
        for old, new in zip_longest(self._before, after):
            same = {name for name in old if old[name] == new[name]} - set(table.key) if old and new else set()
            old, new = (
                row and {n: v for n, v in row.items() if n not in same | generated} for row in (old, new)
            )
            changes += [(old, new)] if old != new else []
        return changes


class Restorer:
    """Puts a record back. `check` and `restore` belong in one transaction.

    `statement` and `values` are the write's own. It must still reach its rows, or they are someone else's by now.
    """

    def __init__(
        self,
        session: Session,
        record: dict[str, Any],
        statement: Statement,
        values: dict[str, Any],
        row_filter: str,
    ) -> None:
        self._session, self._changes = session, record["changes"]
        self._statement, self._values, self._row_filter = statement, values, row_filter
        if (
            record["target"] != session.config.target
            or session.protection.refusal(record["schema"], record["table"])
            or statement.written_table.name.casefold() != record["table"].casefold()
        ):
            raise no_longer_undoable(Blocker.OTHER_TARGET)
        try:
            self._table = table = Table.describe(session, record["schema"], record["table"])
        except CannotUndo as error:
            raise no_longer_undoable(error.blocker) from None
        self._keyed = [old or new for old, new in self._changes]
        old, new = self._changes[0]
        self._verb = "update" if old and new else "insert" if old else "delete"
        if table.key != record["key"] or {n for row in self._keyed for n in row} - {
            c.name for c in table.columns
        }:
            raise no_longer_undoable(Blocker.TABLE)
        if self._verb != _INVERSE[statement.verb]:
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
        table, statement = self._table, self._statement
        if not (tests := "".join(f" AND ({condition}\n)" for condition in conditions if condition)):
            return True
        source = table.sql if statement.verb == "insert" else statement.clauses["table"][0]
        tests, values = bind(tests, statement.dialect, self._values, for_driver=False)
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
        untouched = self._statement.conditions_without(restored) if self._verb == "update" else []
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
        waiting = self._changes[::-1]
        while waiting:  # a row can need another first, by a foreign key or a unique value
            blocked = [change for change in waiting if not self._attempt(*self._statement_for(*change))]
            if len(blocked) == len(waiting):
                raise changed_since()
            waiting = blocked[::-1]
        if self._table.dialect == "postgres" and not self._attempt("SET CONSTRAINTS ALL IMMEDIATE", []):
            raise changed_since()
        if not self._holds(0, self._table.read(self._keyed, lock=True)):
            raise ProbeError(
                "The database did not store the old values exactly, so nothing was changed.",
                callers_fault=True,
            )
        if self._verb != "delete" and not self._all_meet(self._statement.clauses.get("where", [])):
            raise changed_since()
        return {"rows_affected": len(self._changes)}

    def _attempt(self, sql: str, values: list[Any]) -> bool:
        try:
            with _savepoint(self._session):
                self._table.run(sql, values)
        except sa.exc.IntegrityError:
            return False
        return True

    def _statement_for(self, old: Row | None, new: Row | None) -> tuple[str, list[Any]]:
        table = self._table
        condition, key = table.matching(table.key, [table.key_of(old or new or {})])
        if old is None:
            return f"DELETE FROM {table.sql} WHERE {condition}", key
        if new is None:
            names, places = ", ".join(map(table.quoted, old)), ", ".join(map(table.place, old.values()))
            identity = " OVERRIDING SYSTEM VALUE" * (table.dialect == "postgres")
            return f"INSERT INTO {table.sql} ({names}){identity} VALUES ({places})", [
                *map(from_json, old.values())
            ]
        changed = {name: value for name, value in old.items() if name not in table.key}
        sets = [f"{table.quoted(name)} = {table.place(value)}" for name, value in changed.items()]
        sets += [
            f"{table.quoted(c.name)} = {table.quoted(c.name)}"
            for c in table.columns
            if c.sets_itself and c.name not in old
        ]
        return f"UPDATE {table.sql} SET {', '.join(sets)} WHERE {condition}", [
            *map(from_json, changed.values()),
            *key,
        ]

    def state(self) -> dict[str, Any]:
        """The rows as they are, shaped like the snapshot of any write."""
        return self._shown(self._table.read(self._keyed[: self._shown_count()], lock=False))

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
        masked = self._session.protection.inherited_masks(*name_of(self._statement.written_table))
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
