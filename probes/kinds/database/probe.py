from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent_reach import Health, Request
from probes.kinds.base import Effect, Kind, network_security, object_schema, out_of_bounds, text_schema
from probes.kinds.database import select_schema, statements
from probes.kinds.database.config import DatabaseAction, DatabaseConfig
from probes.kinds.database.statements import CALLER_PARAMETERS, Statement
from probes.kinds.undo import Blocker
from probes.project import refuse_own_files
from probes.sandbox.progress import mark_unsent
from probes.schema import SchemaError, did_you_mean

# SQLAlchemy and the drivers are imported where they are used, so that only the sandbox loads them.
if TYPE_CHECKING:
    from probes.kinds.database.sessions import Session
    from probes.kinds.database.writes import Affected


class DatabaseProbe(Kind[DatabaseConfig, DatabaseAction]):
    Config = DatabaseConfig
    data_paths = ("rows",)
    Definition = DatabaseAction
    undo_depends_on_target = True
    most_in_flight = 20  # its connection pool

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": f"{self.id}_tables",
                "description": f"List the tables of the {self.id} database, with their columns.",
                "operation": "tables",
                "parameters": object_schema(search=text_schema("Only tables whose name holds this")),
            },
            {
                "name": f"{self.id}_select",
                "description": f"Read rows or totals from one table of the {self.id} database.",
                "operation": "select",
                "parameters": select_schema.SCHEMA,
            },
        ]

    def _statement(self, definition: DatabaseAction) -> Statement:
        if definition.sql is None:
            raise SchemaError("this key is required", "sql")
        return statements.parse(definition.sql, self.config.dialect)

    def effect(self, definition: DatabaseAction, declared: Effect | None) -> Effect:
        verb = "select" if definition.operation else self._statement(definition).verb
        actual: Effect = "read" if verb == "select" else "write"
        if declared not in (None, actual):
            raise SchemaError(f"this {verb.upper()} is a {actual}", "effect")
        return actual

    def _check_bounds(self, definition: DatabaseAction) -> None:
        if definition.operation is None:
            statements.check_bounds(self._statement(definition), self.config)
        elif "select" not in self.config.permissions:
            raise SchemaError("it needs `select` in the probe's `permissions`")

    def validate_action(self, definition: DatabaseAction, parameters: dict[str, Any]) -> None:
        self._check_bounds(definition)
        if definition.operation:
            if definition.sql or parameters != self.default_parameters(definition.operation):
                raise SchemaError("a default action has no `sql` or `parameters` of its own", "operation")
            return
        declared = parameters["properties"]
        for name in declared.keys() & set(CALLER_PARAMETERS):
            raise SchemaError(
                "is bound by the gateway, so it cannot be a parameter", "parameters", "properties", name
            )
        for name in self._statement(definition).names - {*declared, *CALLER_PARAMETERS}:
            raise SchemaError(
                f":{name} is not a parameter.{did_you_mean(name, [*declared, *CALLER_PARAMETERS])}", "sql"
            )

    def address(self, definition: DatabaseAction, params: dict[str, Any]) -> str:
        try:
            self._check_bounds(definition)
        except SchemaError as error:
            raise out_of_bounds(f"This action is outside its probe's bounds: {error.message}.") from None
        if self.config.dialect == "sqlite":
            refuse_own_files(self.config.database)
        if definition.operation == "select":
            select_schema.Select.read(params)
        return f"{self.config.target}: {' '.join((definition.sql or definition.operation or '').split())}"

    def renamed_fields(self, definition: DatabaseAction, params: dict[str, Any]) -> dict[str, str]:
        totals = params.get("aggregates", ()) if definition.sql is None else ()
        return {
            total["column"]: "aggregates"
            for total in totals
            if total.get("column") not in (None, "*") and total.get("function") != "count"
        }

    def boundary(self) -> dict[str, str]:
        config = self.config
        return {
            "Target": config.target,
            "Permissions": ", ".join(config.permissions),
            "Schemas": ", ".join(config.schemas),
            "Denied tables": ", ".join(config.denied_tables) or "none",
            "Masked columns": ", ".join(config.masked_columns) or "none",
            "Filtered tables": ", ".join(config.row_filters) or "none",
            "Row limit": str(config.row_limit),
        }

    def limits(self, definition: DatabaseAction) -> list[str]:
        if self.effect(definition, None) == "write":
            return [f"Changes at most {definition.max_rows} row(s), or else nothing."]
        cut = f"Returns at most {self.config.row_limit} rows; `truncated` says when there are more."
        return [] if definition.operation == "tables" else [cut]

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        config, options = self.config, self.config.url.query
        if config.dialect == "sqlite":
            return 1, ""
        authenticated = "password" in secrets or config.personal_credentials or "cert=" in options
        encrypted = any(option in options for option in ("sslmode=require", "sslmode=verify", "ssl_ca="))
        return network_security(config.url.hostname, authenticated=authenticated, encrypted=encrypted)

    def observes(self, definition: DatabaseAction) -> bool:
        return bool(definition.sql) and self._statement(definition).changes_one_table

    def undo_blocker(self, definition: DatabaseAction) -> Blocker | None:
        statement = self._statement(definition)
        return None if statement.changes_one_table or statement.only_inserts else Blocker.STATEMENT

    def masked_fields(self, definition: DatabaseAction) -> list[str]:
        table = self._statement(definition).written_table
        return sorted(self.config.masked_in(table.db or None, table.name))

    def resource(self, definition: DatabaseAction, params: dict[str, Any]) -> str:
        """The whole table, since only the database knows which rows two conditions share."""
        return f"{self.config.target} {self._statement(definition).written_table.name.casefold()}"

    def covers(self, wide: DatabaseAction, narrow: DatabaseAction) -> bool:
        if wide.operation != "select" or narrow.sql is None:
            return wide == narrow
        statement, schemas = self._statement(narrow), self.config.schemas
        tables = [(schema or next(iter(schemas), ""), name) for schema, name in statement.tables]
        open_tables = all(
            schema in schemas and not self.config.filters_on(schema, name) for schema, name in tables
        )
        return statement.verb == "select" and open_tables

    @cached_property
    def _engine(self) -> Any:
        from probes.kinds.database.sessions import make_engine

        return make_engine(self.config)

    def _transaction(self, *, write: bool = False, size: int) -> AbstractContextManager["Session"]:
        from probes.kinds.database.sessions import transaction

        return transaction(self._engine, self.config, write=write, size=size)

    def invoke(self, request: Request) -> Any:
        mark_unsent()
        from probes.kinds.database import structured, undo, writes

        definition = self.definition(request.definition)
        self.address(definition, request.params)
        with self._transaction(write=request.write, size=request.max_result_size) as session:
            if request.restore:
                return undo.Restorer(session, request.restore).restore()
            if definition.operation == "tables":
                return structured.list_tables(session, request.params)
            if definition.operation == "select":
                return structured.select(session, select_schema.Select.read(request.params), _values(request))
            statement = self._statement(definition)
            if request.write:
                return writes.run(
                    session,
                    statement,
                    _values(request),
                    min_rows=definition.min_rows,
                    max_rows=definition.max_rows,
                    keep_undo=request.keep_undo,
                )
            result = session.execute(statement.sql, _values(request))
            return session.rows(result, limit=self.config.row_limit, masked=statement.masked(self.config))

    def _affected(self, session: "Session", request: Request) -> "Affected":
        from probes.kinds.database.writes import Affected

        definition = self.definition(request.definition)
        return Affected(session, self._statement(definition), _values(request), max_rows=definition.max_rows)

    def observe(self, request: Request, earlier: Any) -> Any:
        from probes.kinds.database.undo import Restorer

        with self._transaction(size=request.max_result_size) as session:
            if request.restore:
                return Restorer(session, request.restore).state()
            affected = self._affected(session, request)
            return affected.matching() if earlier is None else affected.again(earlier)

    def preview(self, request: Request) -> Any:
        from probes.kinds.database.undo import Restorer
        from probes.kinds.database.writes import require_rows

        with self._transaction(size=request.max_result_size) as session:
            if request.restore:
                restorer = Restorer(session, request.restore)
                restorer.check(lock=False)
                return {"state": restorer.state(), "after": restorer.predicted()}
            affected = self._affected(session, request)
            state = affected.matching()
            if not state["truncated"]:
                require_rows(len(state["rows"]), self.definition(request.definition).min_rows)
            return {"state": state, "after": affected.predicted(state)}

    def foresee_undo(self, request: Request) -> str | None:
        from probes.kinds.database.undo import Recorder

        definition = self.definition(request.definition)
        with self._transaction(size=request.max_result_size) as session:
            statement, values = self._statement(definition), _values(request)
            blocker = Recorder(session, statement, values, max_rows=definition.max_rows, lock=False).blocker
        return blocker and blocker.value

    def check(self) -> Health:
        from probes.kinds.database import structured

        with self._transaction(size=1024) as session:
            # SQLite reads nothing of the file for a bare SELECT.
            session.execute(
                "SELECT 1" + " FROM sqlite_master LIMIT 1" * (self.config.dialect == "sqlite"), {}
            ).all()
            idle = structured.unmatched_bounds(session)
        fault = f"These match nothing, so protect nothing: {', '.join(idle)}." if idle else ""
        return Health(True, "The database answers.", "valid" if self.config.password else "not needed", fault)

    def survey(self) -> dict[str, Any]:
        from probes.kinds.database import structured

        with self._transaction(size=1024) as session:
            return structured.survey(session)

    def revoke(self) -> None:
        if "_engine" in self.__dict__:
            self._engine.dispose()


def _values(request: Request) -> dict[str, Any]:
    caller = request.caller
    return request.params | {
        "reach_user": caller and caller.username,
        "reach_department": caller and caller.department,
    }
