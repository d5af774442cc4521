"""Recording the rows that a write changes, in its own transaction."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa

from probes.kinds.database.describing import describe
from probes.kinds.database.sessions import Session
from probes.kinds.database.statements import Statement, stored_name
from probes.kinds.database.tables import Row, Table
from probes.kinds.undo import Blocker, CannotUndo

MOST_ROWS = 10_000
INVERSE = {"insert": "delete", "update": "update", "delete": "insert"}
_MYSQL_DEADLOCK = 1213


@contextmanager
def _savepoint(session: Session) -> Iterator[None]:
    """Only in PostgreSQL does a statement that fails spoil its transaction."""
    with session.connection.begin_nested() if session.config.dialect == "postgres" else nullcontext():
        yield


@dataclass(frozen=True)
class Written:
    """What a write does, whether a statement or a structured change."""

    schema: str | None
    table: str
    verb: str
    assigned: Collection[str]
    statement: Statement | None = None

    @classmethod
    def by(cls, statement: Statement) -> "Written":
        table, dialect = statement.written_table, statement.dialect
        schema = stored_name(table.args["db"], dialect) if table.db else None
        return cls(
            schema, stored_name(table.this, dialect), statement.verb, statement.assigned_columns, statement
        )


class Recorder:
    """Whatever goes wrong here makes the write one that cannot be undone, and does not stop it."""

    def __init__(
        self, session: Session, written: Written, read: Callable[[Table], list[Row]], *, lock: bool
    ) -> None:
        """`read` gives the rows that an update or a delete is about to change."""
        self._session, self._written = session, written
        self.blocker: Blocker | None = None
        self._before: list[Row] = []
        with self._guarded():
            self.table = self._describe()
            if written.verb == "insert":
                self.table.run(f"SELECT * FROM {self.table.sql} LIMIT 0")  # may this account read it?
            else:
                self._before = read(self.table)
                self._check_before(lock)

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
        written = self._written
        verb, table = written.verb, describe(self._session, written.schema, written.table)
        if table.triggers & {verb, INVERSE[verb]}:
            raise CannotUndo(Blocker.TRIGGER)
        if verb == "insert" and written.statement and not table.returns_inserted:
            raise CannotUndo(Blocker.TABLE)
        if verb == "insert" and any(one.hides_rows and "delete" in one.cascades for one in table.references):
            raise CannotUndo(Blocker.CASCADE)
        if not table.can_lock:
            raise CannotUndo(Blocker.UNREADABLE)
        if verb == "update":
            table.narrow_to(written.assigned)
        return table

    def _check_before(self, lock: bool) -> None:
        table, written = self.table, self._written
        if len(self._before) > MOST_ROWS:
            raise CannotUndo(Blocker.TOO_LARGE)
        if any(None in table.key_of(row) for row in self._before):
            raise CannotUndo(Blocker.TABLE)
        if {name.casefold() for name in written.assigned} & {name.casefold() for name in table.key}:
            raise CannotUndo(Blocker.KEY_CHANGED)
        if table.is_referred_to(self._before, table.cascading(written.verb, written.assigned), lock=lock):
            raise CannotUndo(Blocker.CASCADE)

    def record(self, count: int, *, inserted: list[Row]) -> dict[str, Any] | Blocker:
        """After the write, which changed `count` rows. `inserted` has the keys of new ones."""
        if self.blocker is None:
            with self._guarded():
                changes = self._changes(count, inserted)
                table = self.table
                place = {"target": self._session.config.target, "schema": table.schema, "table": table.name}
                return place | {"key": table.key, "changes": changes} if changes else Blocker.NOTHING_CHANGED
        return self.blocker or Blocker.UNREADABLE

    def _changes(self, count: int, inserted: list[Row]) -> list[tuple[Row | None, Row | None]]:
        """Each row before and after. Of an updated row, only its key and what changed."""
        table, verb = self.table, self._written.verb
        if count > MOST_ROWS:
            raise CannotUndo(Blocker.TOO_LARGE)
        after = table.read(inserted or self._before, lock=True)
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
