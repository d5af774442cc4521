import select
import threading
from collections.abc import Sequence
from typing import Any

import psycopg
from django.db.backends.postgresql import base

from reach_platform.runtime.postgresql.pipeline import Pipeline, Query

_checking = threading.Lock()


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

    def close_if_ended(self) -> None:
        """For a connection that is kept between uses."""
        if self.connection is not None and (self.connection.closed or _was_ended(self.connection)):
            self.connection.close()
            self.close()

    def check_connection(self) -> None:
        """Raises at once, with the cause, if no connection can be made."""
        if _checking.acquire(blocking=False):  # anyone can ask for /readyz, and connections are few
            try:
                with self.wrap_database_errors:
                    psycopg.connect(**self.get_connection_params()).close()
            finally:
                _checking.release()

    def run_prepared(self, queries: Sequence[Query]) -> list[list[Any]]:
        """In one round trip, so outside a transaction no Python runs while they hold their locks."""
        if self.connection is None:
            self.ensure_connection()
        self.validate_no_broken_transaction()
        kept = vars(self.connection)
        pipeline = kept.get("reach_pipeline") or kept.setdefault("reach_pipeline", Pipeline(self.connection))
        with self.wrap_database_errors:
            return pipeline.run(queries)

    @property
    def has_lost_connection(self) -> bool:
        return self.connection is None or self.connection.closed
