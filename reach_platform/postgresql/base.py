import select
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import psycopg
from django.db.backends.postgresql import base

_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))"
_checking = threading.Lock()


class _PreparingCursor(psycopg.RawCursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        return super().execute(query, params, prepare=True)


def _was_ended(connection: Any) -> bool:
    """An idle connection has something to read only if the server has ended it. This needs no round trip."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    return bool(watcher.poll(0))


class DatabaseWrapper(base.DatabaseWrapper):
    def _configure_connection(self, connection: Any) -> bool:
        # Once tables are large, PostgreSQL spends seconds compiling a wide query that runs in a millisecond.
        connection.execute("SET jit = off")
        super()._configure_connection(connection)  # type: ignore[misc]
        return True

    def get_new_connection(self, conn_params: Any) -> Any:
        pool: Any = self.pool
        while _was_ended(connection := super().get_new_connection(conn_params)) and pool:
            connection.close()
            pool.putconn(connection)
        return connection

    def check_connection(self) -> None:
        """Raises at once, with the cause, if no connection can be made."""
        if _checking.acquire(blocking=False):  # anyone can ask for /readyz, and connections are few
            try:
                with self.wrap_database_errors:
                    psycopg.connect(**self.get_connection_params()).close()
            finally:
                _checking.release()

    def _cursor_for(self, sql: str) -> _PreparingCursor:
        """A cursor that runs the same text again keeps the converters that it has looked up."""
        cursors = vars(self.connection).setdefault("reach_cursors", {})
        if sql not in cursors:
            cursors[sql] = _PreparingCursor(self.connection)
        return cursors[sql]

    def run_prepared(self, sql: str, values: Sequence[Any], lock: str) -> list[Any]:
        """`sql` takes $1 and $2. A lock travels with it, so outside a transaction no Python runs while that is held."""
        self.ensure_connection()
        with self.wrap_database_errors:
            cursor = self._cursor_for(sql)
            with self.connection.pipeline() if lock else nullcontext():
                if lock:
                    self._cursor_for(_LOCK).execute(_LOCK, [f"reach:{lock}"])
                self.make_cursor(cursor).execute(sql, values)  # type: ignore[arg-type]
            return cursor.fetchall()
