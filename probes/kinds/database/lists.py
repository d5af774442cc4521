"""Whether PostgreSQL should get a list as an array or as JSON. Only the server knows which a statement expects."""

from typing import Any

from psycopg.adapt import PyFormat, Transformer

from agent_reach import exact_json
from probes.kinds.database.binding import bind
from probes.kinds.database.sessions import Session
from probes.kinds.database.statements import Statement


def as_expected(session: Session, statement: Statement, values: dict[str, Any]) -> dict[str, Any]:
    """The values, with JSON text in place of each list that is not expected as an array."""
    lists = {id(value): name for name, value in values.items() if isinstance(value, list)}
    if statement.dialect != "postgres" or not lists:
        return values
    text, bound = bind(statement.sql, "postgres", values)
    if not any(id(value) in lists for value in bound):
        return values
    types = _parameter_types(session, text, bound)
    not_arrays = (
        "SELECT oid FROM pg_catalog.pg_type WHERE typcategory <> 'A' AND oid = ANY(CAST(%s AS oid[]))"
    )
    scalars = set(session.connection.exec_driver_sql(not_arrays, (types,)).scalars())
    return values | {
        lists[id(value)]: exact_json.dumps(value)
        for value, oid in zip(bound, types, strict=False)
        if id(value) in lists and oid in scalars
    }


def _parameter_types(session: Session, text: str, bound: list[Any]) -> list[int]:
    """Nothing where the server cannot tell, as in unnest(:ids), which takes an array. The statement is not run."""
    driver: Any = session.connection.connection.driver_connection
    dumpers = Transformer(driver)
    known = [
        0 if isinstance(value, list | None) else dumpers.get_dumper(value, PyFormat.AUTO).oid
        for value in map(session.value, bound)
    ]
    numbered = text % tuple(f"${place}" for place in range(1, len(bound) + 1))
    savepoint = session.connection.begin_nested()
    driver.pgconn.prepare(b"", numbered.encode(driver.info.encoding), known)
    described = driver.pgconn.describe_prepared(b"")
    savepoint.rollback()
    return [described.param_type(place) for place in range(described.nparams)]
