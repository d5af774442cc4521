"""The manifest keys of a database probe and its actions, and what they let a statement touch."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from probes.kinds.base import KindConfig
from probes.kinds.database.statements import Dialect, validate_row_filter
from probes.schema import FieldNames, Names, OneOrMore, Schema, SchemaError

_SCHEMES: dict[str, Dialect] = {
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
# Other options could carry a password, run a command at connection, or send local files.
_OPTIONS = {
    "postgres": ("sslmode", "sslrootcert", "sslcert", "sslkey", "application_name", "target_session_attrs"),
    "mysql": ("charset", "ssl_ca", "ssl_cert", "ssl_key"),
    "sqlite": (),
}
_SYSTEM_SCHEMAS = ("information_schema", "mysql", "performance_schema", "sys")


def _parts(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        readable = parts.port != 0 and not parts.fragment and "@" not in parts.query
    except ValueError:
        readable = False
    if not readable or (parts.netloc and "@" in parts.path):
        raise SchemaError("this URL cannot be read. Percent-encode symbols in its password.", "target")
    return parts


class DatabaseConfig(KindConfig):
    target_keys = ("target",)
    unbound_keys = (
        *("permissions", "allowed_tables", "denied_tables", "masked_columns", "row_limit"),
        *("writable", "harmless_triggers"),
    )
    protection_keys = ("allowed_schemas", "allowed_tables", "denied_tables", "masked_columns", "row_filters")

    target: str
    username: str | None = None
    password: SecretStr | None = None
    personal_credentials: bool = False
    permissions: Annotated[list[Literal["select", "insert", "update", "delete"]], OneOrMore] = ["select"]
    allowed_schemas: Names | None = None
    allowed_tables: FieldNames | None = None
    denied_tables: FieldNames = []
    masked_columns: FieldNames = []
    row_filters: dict[str, str] = {}
    row_limit: Annotated[int, Field(ge=1, le=100_000)] = 100
    writable: dict[str, FieldNames] = {}
    harmless_triggers: FieldNames = []

    @model_validator(mode="before")
    @classmethod
    def _take_password_out(cls, data: Any) -> Any:
        """So that the address can be shown and stored in the clear."""
        if not isinstance(data, dict) or not isinstance(data.get("target"), str):
            return data
        parts = _parts(data["target"])
        if parts.password is None:
            return data
        host = parts.netloc.rpartition("@")[2]
        target = parts._replace(netloc=f"{parts.username}@{host}").geturl()
        return data | {"target": target, "password": unquote(parts.password)}

    @field_validator("target")
    @classmethod
    def _known_target(cls, text: str) -> str:
        parts = urlsplit(text.strip())
        dialect = _SCHEMES.get(parts.scheme.partition("+")[0])
        if dialect is None or not parts.path.strip("/") or bool(parts.hostname) == (dialect == "sqlite"):
            raise ValueError("expected postgresql://HOST/NAME, mysql://HOST/NAME or sqlite:///PATH")
        if any(name not in _OPTIONS[dialect] for name, _ in parse_qsl(parts.query)):
            raise ValueError(
                f"the options that this URL may have are: {', '.join(_OPTIONS[dialect]) or 'none'}"
            )
        return text.strip()

    @model_validator(mode="after")
    def _has_accounts(self) -> Self:
        if self.personal_credentials and self.dialect == "sqlite":
            raise SchemaError("SQLite has no accounts", "personal_credentials")
        return self

    @model_validator(mode="after")
    def _filters_are_conditions(self) -> Self:
        for table, condition in self.row_filters.items():
            try:
                validate_row_filter(condition, self.dialect)
            except SchemaError as error:
                raise SchemaError(error.message, "row_filters", table) from None
        return self

    @model_validator(mode="after")
    def _writable_is_permitted(self) -> Self:
        if self.writable and not set(self.permissions) - {"select"}:
            raise SchemaError("it needs `update`, `insert` or `delete` in `permissions`", "writable")
        return self

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.target)

    @property
    def dialect(self) -> Dialect:
        return _SCHEMES[self.url.scheme.partition("+")[0]]

    @property
    def database(self) -> str:
        return unquote(self.url.path[1:])

    @property
    def schemas(self) -> list[str]:
        """Those that the structured select sees."""
        default = {"postgres": "public", "mysql": self.database, "sqlite": "main"}[self.dialect]
        return [default] if self.allowed_schemas is None else self.allowed_schemas

    @property
    def named_schemas(self) -> set[str]:
        tables = [
            entry.split(".")
            for entry in (*(self.allowed_tables or ()), *self.denied_tables, *self.row_filters)
        ]
        tables += [entry.split(".")[:-1] for entry in self.masked_columns]
        return {self.database, *self.schemas, *(parts[-2] for parts in tables if len(parts) > 1)}

    @property
    def is_protected(self) -> bool:
        return self.allowed_tables is not None or bool(
            self.denied_tables or self.masked_columns or self.row_filters
        )

    def secret_names(self) -> list[str]:
        return [] if self.dialect == "sqlite" else ["password"]

    def missing(self, secrets: dict[str, str]) -> list[str]:
        return []  # a server may ask for no password

    def personal_keys(self) -> list[str]:
        return ["username", "password"] if self.personal_credentials else []

    def denies(self, schema: str | None, table: str) -> bool:
        """An unknown schema is taken to be the one that is denied."""
        system = table.lower().startswith(
            {"postgres": "pg_", "sqlite": "sqlite_", "mysql": "\0"}[self.dialect]
        )
        if system or (schema or "").lower() in _SYSTEM_SCHEMAS or (schema or "").lower().startswith("pg_"):
            return True
        return names_table(self.denied_tables, schema, table)

    def lists(self, schema: str | None, table: str) -> bool:
        return names_table(self.allowed_tables or (), schema, table)

    def may_write(self, schema: str, table: str, column: str | None = None) -> bool:
        listed = [
            columns for entry, columns in self.writable.items() if matches(entry.split("."), [schema, table])
        ]
        return any(column is None or any(matches([one], [column]) for one in columns) for columns in listed)

    def masked_in(self, schema: str | None, table: str) -> set[str]:
        """Column names, case-folded."""
        entries = (entry.split(".") for entry in self.masked_columns)
        return {parts[-1].casefold() for parts in entries if matches(parts[:-1], [schema, table])}


def names_table(entries: Sequence[str], schema: str | None, table: str) -> bool:
    return any(matches(entry.split("."), [schema, table]) for entry in entries)


def matches(entry: list[str], name: Sequence[str | None]) -> bool:
    pairs = zip(reversed(entry), reversed(name), strict=False)
    return all(
        part is None or wanted in ("*", part) or wanted.casefold() == part.casefold()
        for wanted, part in pairs
    )


class DatabaseAction(Schema):
    sql: Annotated[str, Field(max_length=20_000)] | None = None
    max_rows: Annotated[int, Field(ge=1, le=100_000)] = 1
    min_rows: Annotated[int, Field(ge=0, le=100_000)] = 0
    row_filters: bool | None = None  # unset, they apply, but what they cut cannot serve as a fact
    allowed_tables: FieldNames | None = None  # narrows a default action further than its probe
    operation: Literal["tables", "select", "update", "insert", "delete"] | None = (
        None  # of the default actions
    )

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.min_rows > self.max_rows:
            raise SchemaError("cannot be above `max_rows`", "min_rows")
        return self

    @model_validator(mode="after")
    def _statement_names_its_tables(self) -> Self:
        if self.allowed_tables is not None and not self.operation:
            raise SchemaError("belongs on the probe, or on one of its ready-made actions", "allowed_tables")
        return self
