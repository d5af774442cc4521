import select
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import psycopg
from django.db.backends.postgresql import base

_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))"


class _PreparingCursor(psycopg.RawCursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        return super().execute(query, params, prepare=True)


def _was_ended(connection: Any) -> bool:
    """An idle connection has something to read only if the server has ended it. This needs no round trip."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    return bool(watcher.poll(0))


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: Any) -> Any:
        pool: Any = self.pool
        while _was_ended(connection := super().get_new_connection(conn_params)) and pool:
            connection.close()
            pool.putconn(connection)
        return connection

    def run_prepared(self, sql: str, values: Sequence[Any], lock: str) -> list[Any]:
        """`sql` takes $1 and $2. A lock travels with it, so outside a transaction no Python runs while that is held."""
        self.ensure_connection()
        with self.wrap_database_errors:
            cursor = self._prepare_cursor(_PreparingCursor(self.connection))  # type: ignore[attr-defined]
            with self.connection.pipeline() if lock else nullcontext():
                if lock:
                    _PreparingCursor(self.connection).execute(_LOCK, [f"reach:{lock}"])
                cursor.execute(sql, values)
            return list(cursor.cursor.fetchall())
