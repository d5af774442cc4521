"""Several statements in one round trip, through libpq's pipeline mode.

psycopg's cursors write to the socket and give up the GIL for each statement. On the path of a call, that costs more
than the statements do. This uses `psycopg.pq` and `psycopg.adapt`, and Django knows nothing of it.
"""

import select
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import PyFormat, Transformer

Query = tuple[str, Sequence[Any]]  # with $1 and $2
LONGEST_WAIT = 30
_MOST_PREPARED = 500
_FAILED, _SYNCED = pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC


class Pipeline:
    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        self._connection, self._link = connection, connection.pgconn
        self._adapter = Transformer(connection)
        self._names: dict[tuple[str, Any], bytes] = {}
        self._count = 0

    def run(self, queries: Sequence[Query]) -> list[list[Any]]:
        """The rows of each. Outside a transaction, they commit together or not at all.

        If the connection is lost, nobody knows which. It is then closed.
        """
        bound = [
            (
                sql,
                self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values)),
                self._adapter.types,
                self._adapter.formats,
            )
            for sql, values in queries
        ]
        try:
            results = self._receive(self._send(bound))
        except BaseException:
            self._connection.close()
            raise
        for result in results:
            if result.status == _FAILED:
                raise errors.error_from_result(result, "utf-8")
        return [self._rows(result) for result in results[len(results) - len(queries) :]]

    def _send(self, bound: Sequence[tuple[str, Any, Any, Any]]) -> list[Any]:
        """Returns what each result to come is for: None for a query, or else the statement that it prepares."""
        link, expected = self._link, list[Any]()
        is_idle = link.transaction_status == pq.TransactionStatus.IDLE
        link.enter_pipeline_mode()
        if is_idle and not self._connection.autocommit:
            link.send_query_params(b"BEGIN", None)
            expected.append(None)
        prepares = self._connection.prepare_threshold is not None and len(self._names) < _MOST_PREPARED
        for sql, values, types, formats in bound:
            if prepares and (sql, types) not in self._names:
                self._count += 1
                self._names[sql, types] = b"reach_%d" % self._count
                link.send_prepare(self._names[sql, types], sql.encode(), types)
                expected.append((sql, types))
            if name := self._names.get((sql, types)):
                link.send_query_prepared(name, values, formats)
            else:
                link.send_query_params(sql.encode(), values, types, formats)
            expected.append(None)
        link.pipeline_sync()
        return expected

    def _receive(self, expected: list[Any]) -> list[Any]:
        link, results, until = self._link, list[Any](), time.monotonic() + LONGEST_WAIT
        watcher, waiting = select.poll(), iter(expected)
        while True:
            while (unsent := link.flush()) or link.is_busy():
                watcher.register(link.socket, select.POLLIN | (select.POLLOUT if unsent else 0))
                if not watcher.poll(max(until - time.monotonic(), 0) * 1000):
                    raise psycopg.OperationalError(f"the database did not answer within {LONGEST_WAIT} s")
                link.consume_input()
            result = link.get_result()
            if link.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError("the connection to the database was lost")
            if result and result.status == _SYNCED:
                link.exit_pipeline_mode()
                return results
            if result:
                prepared = next(waiting, None)
                if prepared and result.status != pq.ExecStatus.COMMAND_OK:
                    del self._names[prepared]
                if not prepared or result.status == _FAILED:
                    results.append(result)

    def _rows(self, result: Any) -> list[Any]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)
