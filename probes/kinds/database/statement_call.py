"""One call of an administrator's statement."""

import re
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlglot import exp

from agent_reach import Request
from probes.kinds.base import out_of_bounds
from probes.kinds.database import bounds, cells, lists, rewriting, writes
from probes.kinds.database.affected import Affected, note_row_keys
from probes.kinds.database.binding import caller_values
from probes.kinds.database.config import DatabaseAction
from probes.kinds.database.restoring import Restorer
from probes.kinds.database.sessions import Session
from probes.kinds.database.statements import Statement, parse
from probes.kinds.database.undo import Written
from probes.kinds.undo import Blocker

_ZONED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)")


class StatementCall:
    def __init__(self, session: Session, action: DatabaseAction, request: Request) -> None:
        self._session, self._action, self._request = session, action, request
        self._written = written = parse(action.sql or "", session.config.dialect)
        if request.as_fact and (tables := bounds.undeclared_filters(action, written, session.protection)):
            raise out_of_bounds(rewriting.undeclared_filters(tables))
        values = request.params | caller_values(request)
        # These two go to the database.
        self._statement = rewriting.without_left_out(
            bounds.bounded(action, written, session.protection), values
        )
        self._values = _in_server_time(session, written, lists.as_expected(session, self._statement, values))

    @cached_property
    def _row_filter(self) -> str:
        if self._action.row_filters is False:
            return ""
        return rewriting.written_filter(self._written, self._session.protection)

    @cached_property
    def _affected(self) -> Affected:
        return Affected(self._session, self._statement, self._values, max_rows=self._action.max_rows)

    def run(self) -> dict[str, Any]:
        session, action = self._session, self._action
        if self._request.write:
            return writes.run(
                session,
                self._statement,
                self._values,
                min_rows=action.min_rows,
                max_rows=action.max_rows,
                keep_undo=self._request.keep_undo,
                row_filter=self._row_filter,
            )
        masked = bounds.masked_in_result(self._written, session.protection)
        result = session.execute(self._statement.sql, self._values)
        return session.rows(result, limit=session.config.row_limit, masked=masked)

    def observe(self, earlier: Any) -> dict[str, Any]:
        affected = self._affected
        return (
            note_row_keys(affected.matching(), affected.key) if earlier is None else affected.again(earlier)
        )

    def preview(self) -> dict[str, Any]:
        state = self._affected.matching()
        if not state["truncated"]:
            writes.require_rows(len(state["rows"]), self._action.min_rows)
        return {"state": state, "after": self._affected.predicted(state)}

    def undo_blocker(self) -> Blocker | None:
        return writes.recorder_of(
            self._session, self._statement, self._values, max_rows=self._action.max_rows, lock=False
        ).blocker

    def restorer(self, record: dict[str, Any]) -> Restorer:
        return Restorer(self._session, record, Written.by(self._statement), self._values, self._row_filter)


def _in_server_time(session: Session, statement: Statement, values: dict[str, Any]) -> dict[str, Any]:
    """For MySQL: each time with an offset that meets a TIMESTAMP column, as the server's own time."""
    zoned = {name for name, value in values.items() if isinstance(value, str) and _ZONED.fullmatch(value)}
    if statement.dialect != "mysql" or not zoned:
        return values
    sql = """SELECT lower(column_name) FROM information_schema.columns
        WHERE data_type = 'timestamp' AND table_schema IN %s AND table_name IN %s"""
    schemas = tuple(schema or session.config.database for schema, _ in statement.tables) or ("",)
    names = tuple(name for _, name in statement.tables) or ("",)
    stamps = set(session.connection.exec_driver_sql(sql, (schemas, names)).scalars())
    meeting = {
        node.name
        for node in statement.tree.find_all(exp.Placeholder)
        if node.name in zoned
        and node.parent
        and stamps & {one.name.lower() for one in node.parent.find_all(exp.Column)}
        and isinstance(node.parent, exp.Predicate)
    }
    return values | {
        name: cells.mysql_local_time(session.connection, datetime.fromisoformat(values[name]))
        for name in meeting
    }
