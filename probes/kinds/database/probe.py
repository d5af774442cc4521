from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent_reach import Health, Request
from probes.kinds.base import Effect, Kind, network_security, object_schema, out_of_bounds, text_schema
from probes.kinds.database import bounds, rewriting, select_schema, statements
from probes.kinds.database.config import DatabaseAction, DatabaseConfig, names_table
from probes.kinds.database.protection import Protection
from probes.kinds.database.schema_changes import Comparison
from probes.kinds.database.statements import CALLER_PARAMETERS, Statement
from probes.kinds.undo import Blocker, no_longer_undoable
from probes.project import refuse_own_files
from probes.sandbox import progress
from probes.schema import SchemaError, did_you_mean

# SQLAlchemy and the drivers are imported where they are used, so that only the sandbox loads them.
if TYPE_CHECKING:
    from probes.kinds.database.affected import Affected
    from probes.kinds.database.sessions import Session
    from probes.kinds.database.undo import Restorer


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

    def _bounded(self, definition: DatabaseAction, protection: Protection) -> Statement:
        """The statement under its row filters. Raises SchemaError."""
        statement = self._statement(definition)
        bounds.check_bounds(statement, protection)
        return (
            statement
            if definition.row_filters is False
            else rewriting.with_row_filters(statement, protection)
        )

    def _check_bounds(self, definition: DatabaseAction) -> None:
        if definition.operation is None:
            self._bounded(definition, Protection(self.config))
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
        with _refusing():
            self._check_bounds(definition)
        if self.config.dialect == "sqlite":
            refuse_own_files(self.config.database)
        if definition.operation == "select":
            select_schema.Select.read(params)
        return f"{self.config.target}: {' '.join((definition.sql or definition.operation or '').split())}"

    def validate_masks(self, definition: DatabaseAction, masked: Collection[str]) -> None:
        if definition.sql:
            bounds.check_bounds(self._statement(definition), Protection(self.config, hidden=masked))

    def _undeclared_filters(self, definition: DatabaseAction, protection: Protection) -> str:
        """The filtered tables that an action reaches without saying `row_filters`."""
        if definition.row_filters is not None or definition.operation == "tables":
            return ""
        if definition.operation:
            return ", ".join(self.config.row_filters)
        tables = self._statement(definition).tables
        return ", ".join(sorted({name for schema, name in tables if protection.filters_on(schema, name)}))

    def config_warnings(self) -> list[str]:
        if not self.config.denied_tables or self.config.allowed_tables is not None:
            return []
        return [
            "`denied_tables` leaves every other table open, also one that is made later. "
            "Add `allowed_tables: [...]` with the tables that agents need."
        ]

    def warnings(self, definition: DatabaseAction) -> list[str]:
        if not (definition.sql and (tables := self._undeclared_filters(definition, Protection(self.config)))):
            return []
        return [
            f"The row filter of {tables} limits this statement to the user's own rows. "
            "Add `row_filters: true` if that is meant, or `row_filters: false` to let it reach every row."
        ]

    def fact_fault(self, definition: DatabaseAction) -> str:
        tables = self._undeclared_filters(definition, Protection(self.config))
        return tables and rewriting.undeclared_filters(tables)

    def is_partial(self, definition: DatabaseAction, params: dict[str, Any], result: Any) -> bool:
        asked_for_no_more = definition.operation == "select" and len(result["rows"]) == params.get("limit")
        return bool(result["truncated"]) and not asked_for_no_more

    @property
    def watches_target(self) -> bool:
        return self.config.is_protected

    def remember(self, seen: Any, observed: Any) -> Any:
        return Comparison.of(self.config, seen, observed).to_remember()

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
            "Allowed tables": "all"
            if config.allowed_tables is None
            else ", ".join(config.allowed_tables) or "none",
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
        protection = Protection(self.config)
        open_tables = all(
            schema in schemas
            and (wide.allowed_tables is None or names_table(wide.allowed_tables, schema, name))
            and (wide.row_filters is False or not protection.filters_on(schema, name))
            for schema, name in tables
        )
        return statement.verb == "select" and open_tables

    @cached_property
    def _engine(self) -> Any:
        from probes.kinds.database.sessions import make_engine

        return make_engine(self.config)

    def _transaction(
        self, *, size: int, write: bool = False, repeatable: bool = False
    ) -> AbstractContextManager["Session"]:
        from probes.kinds.database.sessions import transaction

        return transaction(self._engine, self.config, write=write, size=size, repeatable=repeatable)

    @contextmanager
    def _session(self, request: Request) -> Iterator["Session"]:
        """A call's transaction, with the protections as they apply to the database at this moment."""
        from probes.kinds.database.inspection import Inspection

        definition = self.definition(request.definition)
        statement = self._statement(definition) if definition.sql else None
        counts_rows = bool(
            self.config.row_filters and statement and statement.verb == "insert" and not request.restore
        )
        with self._transaction(
            size=request.max_result_size, write=request.write, repeatable=counts_rows
        ) as session:
            session.reads_fact = request.as_fact
            if self.config.is_protected:
                schemas = [schema for schema, _ in statement.tables if schema] if statement else []
                inspection = Inspection(session, schemas=schemas)
                inspection.refuse_idle_entries(
                    reads_any_table=not statement and definition.allowed_tables is None
                )
                session.protection = inspection.protection
            session.protection = replace(
                session.protection,
                hidden=() if request.as_fact else request.masked_fields,
                action_tables=definition.allowed_tables or (),
            )
            with _refusing():
                yield session

    def _prepared(self, session: "Session", request: Request) -> tuple[Statement, dict[str, Any]]:
        """The statement and its values, as they go to the database."""
        from probes.kinds.database import lists

        definition, values = self.definition(request.definition), _values(request)
        if request.as_fact and (tables := self._undeclared_filters(definition, session.protection)):
            raise out_of_bounds(rewriting.undeclared_filters(tables))
        statement = rewriting.without_left_out(self._bounded(definition, session.protection), values)
        return statement, lists.as_expected(session, statement, values)

    def _written_filter(self, session: "Session", request: Request) -> str:
        definition = self.definition(request.definition)
        if definition.row_filters is False:
            return ""
        return rewriting.written_filter(self._statement(definition), session.protection)

    def _affected(self, session: "Session", request: Request) -> "Affected":
        from probes.kinds.database.affected import Affected

        max_rows = self.definition(request.definition).max_rows
        return Affected(session, *self._prepared(session, request), max_rows=max_rows)

    def _restorer(self, session: "Session", request: Request) -> "Restorer":
        from probes.kinds.database.undo import Restorer

        assert request.restore
        if self.undo_blocker(self.definition(request.definition)):
            raise no_longer_undoable(Blocker.STATEMENT)
        statement, values = self._prepared(session, request)
        return Restorer(session, request.restore, statement, values, self._written_filter(session, request))

    def invoke(self, request: Request) -> Any:
        progress.mark_unsent()
        from probes.kinds.database import structured, writes

        definition = self.definition(request.definition)
        self.address(definition, request.params)
        with self._session(request) as session:
            if request.restore:
                return self._restorer(session, request).restore()
            if definition.operation == "tables":
                return structured.list_tables(session, definition, request.params)
            if definition.operation == "select":
                return structured.select(session, definition, request, _values(request))
            statement, values = self._prepared(session, request)
            if request.write:
                return writes.run(
                    session,
                    statement,
                    values,
                    min_rows=definition.min_rows,
                    max_rows=definition.max_rows,
                    keep_undo=request.keep_undo,
                    row_filter=self._written_filter(session, request),
                )
            masked = bounds.masked_in_result(self._statement(definition), session.protection)
            return session.rows(
                session.execute(statement.sql, values), limit=self.config.row_limit, masked=masked
            )

    def observe(self, request: Request, earlier: Any) -> Any:
        with self._session(request) as session:
            if request.restore:
                restorer = self._restorer(session, request)
                return _with_row_keys(restorer.state(), restorer.key)
            affected = self._affected(session, request)
            return (
                _with_row_keys(affected.matching(), affected.key)
                if earlier is None
                else affected.again(earlier)
            )

    def preview(self, request: Request) -> Any:
        from probes.kinds.database.writes import require_rows

        with self._session(request) as session:
            if request.restore:
                restorer = self._restorer(session, request)
                restorer.check(lock=False)
                return {"state": restorer.state(), "after": restorer.predicted()}
            affected = self._affected(session, request)
            state = affected.matching()
            if not state["truncated"]:
                require_rows(len(state["rows"]), self.definition(request.definition).min_rows)
            return {"state": state, "after": affected.predicted(state)}

    def predict_undo_blocker(self, request: Request) -> str | None:
        from probes.kinds.database.undo import Recorder

        max_rows = self.definition(request.definition).max_rows
        with self._session(request) as session:
            blocker = Recorder(
                session, *self._prepared(session, request), max_rows=max_rows, lock=False
            ).blocker
        return blocker and blocker.value

    def check(self) -> Health:
        from probes.kinds.database.inspection import Inspection

        with self._transaction(size=1024) as session:
            inspection = Inspection(session)
        return Health(
            True,
            "The database answers.",
            "valid" if self.config.password else "not needed",
            ineffective_guard=" ".join(inspection.faults()),
            advice=" ".join(inspection.notes_on_views()),
        )

    def survey(self) -> dict[str, Any]:
        from probes.kinds.database import structured
        from probes.kinds.database.inspection import Inspection

        with self._transaction(size=1024) as session:
            session.protection = Inspection(session).protection
            return structured.survey(session)

    def revoke(self) -> None:
        if "_engine" in self.__dict__:
            self._engine.dispose()


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise out_of_bounds(f"This action is outside its probe's bounds: {error.message}.") from None


def _with_row_keys(state: dict[str, Any], key: list[str]) -> dict[str, Any]:
    """Tells the gateway which rows these are, so that writes to the same row take turns."""
    if key and state["rows"] and not (state["truncated"] or state.get("more")):
        progress.current.get().response["row_keys"] = [[row[name] for name in key] for row in state["rows"]]
    return state


def _values(request: Request) -> dict[str, Any]:
    caller = request.caller
    return request.params | {
        "reach_user": caller and caller.username,
        "reach_department": caller and caller.department,
    }
