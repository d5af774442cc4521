from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent_reach import Health, ProbeError, Request
from probes.kinds.base import Effect, Kind, network_security, object_schema, text_schema
from probes.kinds.database import bounds, rewriting, statements
from probes.kinds.database.config import DatabaseAction, DatabaseConfig, names_table
from probes.kinds.database.protection import Protection
from probes.kinds.database.schema_changes import Comparison
from probes.kinds.database.statements import CALLER_PARAMETERS, Statement
from probes.kinds.database.structured import schema
from probes.kinds.database.structured.asked import MOST_ROWS, Change, Select
from probes.kinds.undo import Blocker, no_longer_undoable
from probes.project import refuse_own_files
from probes.sandbox import progress
from probes.schema import SchemaError, did_you_mean

# It imports SQLAlchemy and the drivers, which only the sandbox should load.
if TYPE_CHECKING:
    from probes.kinds.database.runner import Runner

_CHANGES = {
    "update": ("Change rows", "Change rows of a table in the %s database."),
    "insert": ("Add rows", "Add rows to a table in the %s database."),
    "delete": ("Delete rows", "Delete rows of a table in the %s database."),
}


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
                "description": f"List the tables of the {self.id} database, with their columns and keys.",
                "operation": "tables",
                "parameters": object_schema(search=text_schema("Only tables whose name holds this")),
            },
            {
                "name": f"{self.id}_select",
                "description": f"Read rows or totals from the {self.id} database, across its tables.",
                "operation": "select",
                "parameters": schema.SELECT,
            },
            *self.implied_actions(),
        ]

    def implied_actions(self) -> list[dict[str, Any]]:
        return [
            {
                "name": f"{self.id}_{verb}",
                "title": f"{title} in {self.id}",
                "description": description % self.id,
                "operation": verb,
                "parameters": schema.CHANGES[verb],
            }
            for verb, (title, description) in _CHANGES.items()
            if self.config.writable and verb in self.config.permissions
        ]

    def _verb(self, definition: DatabaseAction) -> str:
        if definition.operation:
            return definition.operation if definition.operation in _CHANGES else "select"
        return self._statement(definition).verb

    def _statement(self, definition: DatabaseAction) -> Statement:
        if definition.sql is None:
            raise SchemaError("this key is required", "sql")
        return statements.parse(definition.sql, self.config.dialect)

    def effect(self, definition: DatabaseAction, declared: Effect | None) -> Effect:
        verb = self._verb(definition)
        actual: Effect = "read" if verb == "select" else "write"
        if declared not in (None, actual):
            raise SchemaError(f"this {verb.upper()} is a {actual}", "effect")
        return actual

    def _check_bounds(self, definition: DatabaseAction) -> None:
        if definition.operation is None:
            bounds.bounded(definition, self._statement(definition), Protection(self.config))
        elif (verb := self._verb(definition)) not in self.config.permissions:
            raise SchemaError(f"it needs `{verb}` in the probe's `permissions`")
        elif verb in _CHANGES and not self.config.writable:
            raise SchemaError("it needs `writable` on the probe")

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
        with bounds.refusing():
            self._check_bounds(definition)
        if self.config.dialect == "sqlite":
            refuse_own_files(self.config.database)
        if definition.operation == "select":
            Select.read(params)
        elif definition.operation in _CHANGES:
            Change.of(definition.operation, params)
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
        return bounds.undeclared_filters(definition, self._statement(definition), protection)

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
        try:
            return Select.read(params).renamed() if definition.operation == "select" else {}
        except ProbeError:  # `address` refuses it
            return {}

    def derived_fields(self, definition: DatabaseAction, params: dict[str, Any]) -> list[tuple[str, str]]:
        try:
            return Select.read(params).derived() if definition.operation == "select" else []
        except ProbeError:
            return []

    def caller_fields(self, definition: DatabaseAction) -> list[str]:
        text = " ".join([definition.sql or "", *self.config.row_filters.values()])
        return [name for name in ("email", "groups", "reports") if f":reach_{name}" in text]

    def own_facts(self, definition: DatabaseAction) -> tuple[str, ...]:
        return ("rows_affected",) if definition.operation in _CHANGES else ()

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
            "Writable tables": ", ".join(config.writable) or "none",
            "Row limit": str(config.row_limit),
        }

    def limits(self, definition: DatabaseAction) -> list[str]:
        if definition.operation in _CHANGES:
            tables = (f"{table} ({', '.join(columns)})" for table, columns in self.config.writable.items())
            return [f"Changes all its rows or none, and at most {MOST_ROWS}. Writable: {'; '.join(tables)}."]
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
        return (
            self._statement(definition).changes_one_table
            if definition.sql
            else definition.operation in _CHANGES
        )

    def undo_blocker(self, definition: DatabaseAction) -> Blocker | None:
        return (
            None
            if self.observes(definition) or self._statement(definition).only_inserts
            else Blocker.STATEMENT
        )

    def _written_table(self, definition: DatabaseAction, params: dict[str, Any]) -> tuple[str | None, str]:
        if definition.sql:
            return statements.name_of(self._statement(definition).written_table)
        return None, str(params.get("table")).rpartition(".")[2]

    def masked_fields(self, definition: DatabaseAction, params: dict[str, Any]) -> list[str]:
        return sorted(self.config.masked_in(*self._written_table(definition, params)))

    def resource(self, definition: DatabaseAction, params: dict[str, Any]) -> str:
        """The whole table, since only the database knows which rows two conditions share."""
        return f"{self.config.target} {self._written_table(definition, params)[1].casefold()}"

    def covers(self, wide: DatabaseAction, narrow: DatabaseAction) -> bool:
        if wide.operation != "select" or narrow.sql is None:
            return wide == narrow
        statement, schemas = self._statement(narrow), self.config.schemas
        tables = [(place or next(iter(schemas), ""), name) for place, name in statement.tables]
        protection = Protection(self.config)
        open_tables = all(
            place in schemas
            and (wide.allowed_tables is None or names_table(wide.allowed_tables, place, name))
            and (wide.row_filters is False or not protection.filters_on(place, name))
            for place, name in tables
        )
        return statement.verb == "select" and open_tables

    @cached_property
    def _runner(self) -> "Runner":
        from probes.kinds.database.runner import Runner

        return Runner(self.config)

    def _action_of(self, request: Request) -> DatabaseAction:
        progress.mark_unsent()
        definition = self.definition(request.definition)
        self.address(definition, request.params)
        if request.restore and self.undo_blocker(definition):
            raise no_longer_undoable(Blocker.STATEMENT)
        return definition

    def invoke(self, request: Request) -> Any:
        action = self._action_of(request)
        return self._runner.invoke(action, request)

    def observe(self, request: Request, earlier: Any) -> Any:
        return self._runner.observe(self._action_of(request), request, earlier)

    def preview(self, request: Request) -> Any:
        return self._runner.preview(self._action_of(request), request)

    def predict_undo_blocker(self, request: Request) -> str | None:
        return self._runner.undo_blocker(self._action_of(request), request)

    def check(self) -> Health:
        return self._runner.check()

    def survey(self) -> dict[str, Any]:
        return self._runner.survey()

    def revoke(self) -> None:
        if "_runner" in self.__dict__:
            self._runner.engine.dispose()
