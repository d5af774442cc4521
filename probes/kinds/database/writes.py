"""Running a write within `max_rows` and its row filter."""

from typing import Any

from sqlglot import exp

from agent_reach import ProbeError
from probes.kinds.base import out_of_bounds
from probes.kinds.database.affected import Affected
from probes.kinds.database.bounds import masked_in_result
from probes.kinds.database.sessions import Session
from probes.kinds.database.statements import Statement
from probes.kinds.database.tables import Row, Table
from probes.kinds.database.undo import MOST_ROWS, Recorder, Written
from probes.kinds.undo import hand_over


def run(
    session: Session,
    statement: Statement,
    values: dict[str, Any],
    *,
    min_rows: int,
    max_rows: int,
    keep_undo: bool,
    row_filter: str,
) -> dict[str, Any]:
    """`row_filter` is the written table's. An UPDATE or DELETE holds it already."""
    checks_new_rows = statement.verb == "insert" and row_filter
    if not _can_roll_back(session, statement):
        count = _count_beforehand(session, statement, values, row_filter)
        _require_at_most(count, max_rows)
        require_rows(count, min_rows)
    within = _count_within(session, statement, row_filter, values) if checks_new_rows else 0
    recorder = recorder_of(session, statement, values, max_rows=max_rows, lock=True) if keep_undo else None
    keyed = recorder.table if recorder and statement.verb == "insert" and not recorder.blocker else None
    sql = statement.returning(keyed.exact(keyed.key)) if keyed else statement.sql
    result = session.execute(sql, values, stream=False)
    count, returned, inserted = result.rowcount, {}, list[Row]()
    if keyed:
        inserted, own = _take_keys(keyed, result)
        count = len(inserted)
        returned = (
            session.rows(own, limit=max_rows, masked=masked_in_result(statement, session.protection))
            if own
            else {}
        )
    elif result.returns_rows:
        returned = session.rows(
            result, limit=max_rows, masked=masked_in_result(statement, session.protection)
        )
        count = len(returned["rows"]) + returned["truncated"]
    elif session.config.dialect == "sqlite":  # its driver cannot count after a leading WITH
        count = session.connection.exec_driver_sql("SELECT changes()").scalar_one()
    elif session.config.dialect == "mysql" and statement.tree.args.get("conflict") and count == 2:
        single = isinstance(source := statement.tree.expression, exp.Values) and len(source.expressions) == 1
        count -= single  # MySQL counts an upsert's update twice
    _require_at_most(count, max_rows)
    if checks_new_rows and _count_within(session, statement, row_filter, values) != within + count:
        raise out_of_bounds("This would add a row outside the user's own, so it was rolled back.")
    require_rows(count, min_rows)
    if recorder:
        hand_over(recorder.record(count, inserted=inserted))
    return {"rows_affected": count, **returned}


def recorder_of(
    session: Session, statement: Statement, values: dict[str, Any], *, max_rows: int, lock: bool
) -> Recorder:
    def read(table: Table) -> list[Row]:
        names, clauses = [column.name for column in table.columns], statement.clauses
        where = "".join(f"\nWHERE {condition}" for condition in clauses.get("where", [])[:1])
        sql = f"SELECT {table.exact(names)} FROM {clauses['table'][0]}{where}\nLIMIT {min(max_rows, MOST_ROWS) + 1}"
        found = session.execute(sql + table.lock_clause(lock), values, stream=False)
        return [table.row_from(names, cells) for cells in found]

    return Recorder(session, Written.by(statement), read, lock=lock)


def _take_keys(table: Table, result: Any) -> tuple[list[Row], Any]:
    """Those of the new rows, and what the statement itself returns, if anything."""
    frozen = result.freeze()
    own = len(frozen().keys()) - table.width(table.key)
    keys = [table.row_from(table.key, cells[own:]) for cells in frozen()]
    return keys, frozen().columns(*range(own)) if own else None


def _can_roll_back(session: Session, statement: Statement) -> bool:
    """MySQL has engines that cannot, such as MyISAM."""
    if statement.dialect != "mysql":
        return True
    table = statement.written_table
    sql = """SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine)
        WHERE table_schema = %s AND table_name = %s AND transactions = 'NO'"""
    return not session.connection.exec_driver_sql(
        sql, (table.db or session.config.database, table.name)
    ).all()


def _count_beforehand(session: Session, statement: Statement, values: dict[str, Any], row_filter: str) -> int:
    if statement.changes_one_table:
        return Affected(session, statement, values, max_rows=1).count()
    if isinstance(source := statement.tree.expression, exp.Values) and not row_filter:
        return len(source.expressions)
    raise out_of_bounds(
        f"{statement.written_table.name} cannot roll back, so this statement could not be kept within its bounds. "
        "An administrator must make it an InnoDB table."
    )


def _require_at_most(count: int, max_rows: int) -> None:
    if count > max_rows:
        raise out_of_bounds(
            f"This would change more than {max_rows} row(s), so nothing is changed. Narrow it."
        )


def _count_within(session: Session, statement: Statement, row_filter: str, values: dict[str, Any]) -> int:
    """Counting works on every engine, with or without a key or RETURNING."""
    table = ".".join(part.sql(statement.dialect) for part in statement.written_table.parts)
    return int(
        session.execute(f"SELECT count(*) FROM {table} WHERE {row_filter}", values, stream=False).scalar_one()
    )


def require_rows(count: int, min_rows: int) -> None:
    if count < min_rows:
        found = f"Only {count} of the {min_rows} rows needed match" if count else "No row matches"
        message = f"{found}, so nothing is changed. Check the values, and tell the user."
        raise ProbeError(message, code="too_few_rows", callers_fault=True)
