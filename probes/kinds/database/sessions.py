"""Connections to a target database: one bounded transaction at a time."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, unquote

import sqlalchemy as sa
from sqlalchemy.util import memoized_property

from agent_reach import ProbeError, exact_json
from probes.kinds.database import cells
from probes.kinds.database.binding import bind
from probes.kinds.database.config import DatabaseConfig
from probes.kinds.database.protection import Protection
from probes.kinds.values import table
from probes.project import refuse_own_files
from probes.sandbox import progress

CONNECT_TIMEOUT = 3
MASK = "***"
_BATCH = 50
_DRIVERS = {"postgres": "postgresql+psycopg", "mysql": "mysql+pymysql"}
# By SQLSTATE, MySQL error number, or SQLite error name.
_TIMEOUTS = ("57014", "55P03", 1205, 1317, 1969, 3024, "SQLITE_INTERRUPT", "SQLITE_BUSY")
_BAD_VALUES = (1264, 1292, 1366, 1406, 1644, 3819, 4025, "P0001", "42883", "42804", "SQLITE_MISMATCH")


def make_engine(config: DatabaseConfig) -> sa.Engine:
    if config.dialect == "sqlite":
        return sa.create_engine("sqlite://", creator=lambda: _open_sqlite(config), poolclass=sa.NullPool)
    # Two connections for each call in flight.
    pool: dict[str, Any] = {"pool_size": 4, "max_overflow": 36, "hide_parameters": True}
    parts = config.url
    url = sa.URL.create(
        _DRIVERS[config.dialect],
        config.username or unquote(parts.username or "") or None,
        config.password.get_secret_value() if config.password else None,
        parts.hostname,
        parts.port,
        config.database,
        dict(parse_qsl(parts.query)),
    )
    options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT}
    if config.dialect == "postgres":
        pool["json_deserializer"] = exact_json.loads
        # Never the server account's own ~/.pgpass. Unprepared, so that it works behind a connection pooler.
        options |= {"passfile": "/nonexistent", "prepare_threshold": None}
    elif config.password:
        # PyMySQL would encode it as Latin-1.
        options["password"] = config.password.get_secret_value().encode()
    engine = sa.create_engine(url, connect_args=options, pool_pre_ping=True, **pool)
    if config.dialect == "postgres":
        sa.event.listen(engine, "connect", cells.teach_postgres)
    return engine


def _open_sqlite(config: DatabaseConfig) -> sqlite3.Connection:
    address = f"{refuse_own_files(config.database).as_uri()}?mode=rw"  # which never creates the file
    connection = sqlite3.connect(address, uri=True, isolation_level=None, timeout=progress.time_left() * 0.9)
    connection.text_factory = _text_or_bytes
    return connection


def _text_or_bytes(raw: bytes) -> str | bytes:
    """SQLite stores whatever it is given as text."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


class Session(ExitStack):
    def __init__(self, connection: sa.Connection, config: DatabaseConfig, *, size: int) -> None:
        super().__init__()
        self.connection = connection
        self.config = config
        self.size = size
        self.protection = Protection(config)
        self.reads_fact = False

    @property
    def is_mariadb(self) -> bool:
        return getattr(self.connection.dialect, "is_mariadb", False)

    @memoized_property
    def second_connection(self) -> sa.Connection:
        """MySQL takes no other query on a connection while it sends rows."""
        return self.enter_context(self.connection.engine.connect())

    def sqlite_columns(self, table: str) -> list[str]:
        try:
            return list(
                self.connection.exec_driver_sql("SELECT name FROM pragma_table_xinfo(?)", (table,)).scalars()
            )
        except sa.exc.OperationalError:  # a view over a table that is gone, or an extension's virtual table
            return []

    def value(self, given: Any) -> Any:
        """As the driver should get it, so that 0.1 is not sent as a binary fraction."""
        if self.config.dialect == "sqlite":
            oversized = isinstance(given, int) and not -(2**63) <= given < 2**63
            return str(given) if isinstance(given, Decimal) or oversized else given
        return Decimal(repr(given)) if isinstance(given, float) else given

    def execute(self, sql: str, values: dict[str, Any], *, stream: bool = True) -> sa.CursorResult[Any]:
        text, bound = bind(sql, self.config.dialect, values)
        options = {"stream_results": stream, "max_row_buffer": _BATCH}
        return self.connection.exec_driver_sql(text, tuple(map(self.value, bound)), execution_options=options)

    def rows(
        self, result: sa.CursorResult[Any], *, limit: int, masked: set[str], names: list[str] | None = None
    ) -> dict[str, Any]:
        names = names or list(result.keys())
        # The gateway masks by name, so it would miss the second of two columns, which gets another name.
        folded = [name.casefold() for name in names]
        masked = masked | {name for name in self.protection.hidden if folded.count(name) > 1}
        finished = False
        try:
            # A masked value takes no room in the answer, unless rules will read it.
            unread = [name.casefold() in masked and not self.reads_fact for name in names]
            rows = (
                [MASK if hide else cell for hide, cell in zip(unread, row, strict=True)]
                for _, row in cells.with_converted(self, result)
            )
            found = table(names, rows, limit=limit, size=self.size)
            finished = not found["truncated"]
            hidden = [
                column
                for column, name in zip(found["columns"], names, strict=True)
                if name.casefold() in masked
            ]
            if self.reads_fact and hidden:
                progress.current.get().response["unmasked"] = {"result": found, "fields": hidden}
            return found | {"rows": [row | dict.fromkeys(hidden, MASK) for row in found["rows"]]}
        finally:
            if finished or self.config.dialect != "mysql" or progress.current.get().write:
                result.close()
            else:
                self.connection.invalidate()  # MySQL's cursor would read every remaining row to close


def _begin(connection: sa.Connection, config: DatabaseConfig, *, write: bool, repeatable: bool) -> None:
    seconds = progress.time_left()
    milliseconds, run = int(seconds * 1000) + 1, connection.exec_driver_sql
    if repeatable and config.dialect != "sqlite":
        run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    if config.dialect == "postgres":
        run(
            f"SET TRANSACTION READ {'WRITE' if write else 'ONLY'}; SET LOCAL statement_timeout = {milliseconds}; "
            "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres"
        )
        if config.allowed_schemas is not None:
            path = ", ".join('"' + name.replace('"', '""') + '"' for name in config.allowed_schemas)
            run("SELECT set_config('search_path', %s, true)", (path,))
    elif config.dialect == "mysql":
        maria = getattr(connection.dialect, "is_mariadb", False)
        limit = (
            f"max_statement_time = {milliseconds / 1000}" if maria else f"max_execution_time = {milliseconds}"
        )
        run(f"SET SESSION {limit}, innodb_lock_wait_timeout = {int(seconds) + 1}")
        run(f"START TRANSACTION READ {'WRITE' if write else 'ONLY'}")
    else:
        deadline, raw = time.monotonic() + seconds, connection.connection.driver_connection
        assert raw is not None
        raw.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        run("PRAGMA foreign_keys = ON" if write else "PRAGMA query_only = ON")
        run("BEGIN IMMEDIATE" if write else "BEGIN")


@contextmanager
def _killed_at_deadline(connection: sa.Connection) -> Iterator[None]:
    """MySQL's own time limit holds only for a SELECT."""
    number, killed = connection.exec_driver_sql("SELECT CONNECTION_ID()").scalar_one(), threading.Event()

    def kill() -> None:
        killed.set()
        with suppress(sa.exc.DBAPIError), connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {int(number)}")

    (timer := threading.Timer(progress.time_left(), kill)).start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # or it could end the next call on this connection
    if killed.is_set():  # SLEEP, for one, just returns
        raise _timed_out()


def _timed_out() -> ProbeError:
    return progress.interrupted("The database did not finish in time.", code="timeout")


@contextmanager
def transaction(
    engine: sa.Engine, config: DatabaseConfig, *, write: bool, size: int, repeatable: bool = False
) -> Iterator[Session]:
    """Only a write that reaches the end is committed. A `repeatable` one sees no later commit of others."""
    progress.mark_unsent()
    connected = False
    try:
        with engine.connect() as connection:
            connected = True
            _begin(connection, config, write=write, repeatable=repeatable)
            with Session(connection, config, size=size) as session:
                if write and config.dialect == "mysql" and not session.is_mariadb:
                    session.enter_context(_killed_at_deadline(connection))
                yield session
            if write:
                progress.mark_sent()
                connection.commit()
    except sa.exc.DBAPIError as error:
        # Without the cause, whose text can quote a row.
        raise _as_probe_error(error, connected=connected) from None


def _as_probe_error(error: sa.exc.DBAPIError, *, connected: bool) -> ProbeError:
    cause: Any = error.orig
    numbered = cause.args and isinstance(cause.args[0], int)
    code = (
        getattr(cause, "sqlstate", None)
        or getattr(cause, "sqlite_errorname", None)
        or (numbered and cause.args[0])
    )
    reason = (
        str(cause.args[-1] if cause.args else type(cause).__name__).strip().partition("\n")[0].rstrip(".")
    )
    if not connected:
        rejected = code in (1044, 1045, 1698) or "authentication failed" in reason or "no password" in reason
        details = {"credential": "rejected"} if rejected else {}
        what = f"The database cannot be reached: {reason}."
        return progress.interrupted(what, details=details, retry_after=None if rejected else 0)
    if error.connection_invalidated:
        return progress.interrupted("The connection to the database was lost.", retry_after=0)
    progress.mark_unsent()  # the database itself said no, even if to the commit
    if code in _TIMEOUTS:
        return _timed_out()
    if "user-defined" in reason and code == "SQLITE_ERROR":
        return ProbeError(
            "A column holds a value that is not the number or date that this needs.", callers_fault=True
        )
    mistaken = isinstance(error, sa.exc.DataError | sa.exc.IntegrityError) or code in _BAD_VALUES
    advice = "Check the values" if mistaken else "Tell an administrator" + " to CAST it" * (code == "42P18")
    return ProbeError(
        f"The database refused this: {reason}. Nothing was changed. {advice}.", callers_fault=mistaken
    )
