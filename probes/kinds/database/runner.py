"""The sandbox's side of a database probe: each job in a transaction of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agent_reach import Health, Request
from probes.kinds.database import bounds
from probes.kinds.database.affected import note_row_keys
from probes.kinds.database.config import DatabaseAction, DatabaseConfig
from probes.kinds.database.inspection import Inspection
from probes.kinds.database.sessions import Session, make_engine, transaction
from probes.kinds.database.statement_call import StatementCall
from probes.kinds.database.statements import parse
from probes.kinds.database.structured import listing
from probes.kinds.database.structured.changes import StructuredWrite
from probes.kinds.database.structured.select import select
from probes.kinds.database.structured.sources import Tables
from probes.sandbox import progress


def _call(session: Session, action: DatabaseAction, request: Request) -> StatementCall | StructuredWrite:
    return (
        StatementCall(session, action, request)
        if action.sql
        else StructuredWrite(Tables(session, action, request))
    )


class Runner:
    def __init__(self, config: DatabaseConfig) -> None:
        self._config, self.engine = config, make_engine(config)

    @contextmanager
    def _session(self, action: DatabaseAction, request: Request) -> Iterator[Session]:
        """With the protections as they apply to the database at this moment."""
        config = self._config
        statement = parse(action.sql, config.dialect) if action.sql else None
        counts_rows = bool(
            config.row_filters and statement and statement.verb == "insert" and not request.restore
        )
        with transaction(
            self.engine, config, size=request.max_result_size, write=request.write, repeatable=counts_rows
        ) as session:
            session.reads_fact = request.as_fact
            if config.is_protected:
                schemas = [schema for schema, _ in statement.tables if schema] if statement else []
                inspection = Inspection(session, schemas=schemas)
                inspection.refuse_idle_entries(
                    reads_any_table=not statement and action.allowed_tables is None
                )
                session.protection = inspection.protection
            session.protection = replace(
                session.protection,
                hidden=() if request.as_fact else request.masked_fields,
                action_tables=action.allowed_tables or (),
            )
            with bounds.refusing():
                yield session

    def invoke(self, action: DatabaseAction, request: Request) -> Any:
        with self._session(action, request) as session:
            if action.operation == "tables":
                return listing.list_tables(Tables(session, action, request))
            if action.operation == "select":
                return select(Tables(session, action, request))
            call = _call(session, action, request)
            return call.restorer(request.restore).restore() if request.restore else call.run()

    def observe(self, action: DatabaseAction, request: Request, earlier: Any) -> Any:
        with self._session(action, request) as session:
            call = _call(session, action, request)
            if not request.restore:
                return call.observe(earlier)
            restorer = call.restorer(request.restore)
            progress.current.get().response["facts"] = {"rows_affected": restorer.count}
            return note_row_keys(restorer.state(), restorer.key)

    def preview(self, action: DatabaseAction, request: Request) -> Any:
        with self._session(action, request) as session:
            call = _call(session, action, request)
            if not request.restore:
                return call.preview()
            (restorer := call.restorer(request.restore)).check(lock=False)
            return {"state": restorer.state(), "after": restorer.predicted()}

    def undo_blocker(self, action: DatabaseAction, request: Request) -> str | None:
        with self._session(action, request) as session:
            blocker = _call(session, action, request).undo_blocker()
        return blocker and blocker.value

    def check(self) -> Health:
        with transaction(self.engine, self._config, write=False, size=1024) as session:
            inspection = Inspection(session)
        return Health(
            True,
            "The database answers.",
            "valid" if self._config.password else "not needed",
            ineffective_guard=" ".join(inspection.faults()),
            advice=" ".join(inspection.notes_on_views()),
        )

    def survey(self) -> dict[str, Any]:
        with transaction(self.engine, self._config, write=False, size=1024) as session:
            session.protection = Inspection(session).protection
            return listing.survey(session)
