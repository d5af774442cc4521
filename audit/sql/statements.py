"""SQL for the path that every call takes. Building and planning a query costs many times more than running it."""

import itertools
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from django.db import connections, models
from django.db.models import Model

from agent_reach import exact_json
from audit.fields import JSONText

_PLAIN: dict[type, tuple[type, ...]] = {
    models.CharField: (str,),
    models.TextField: (str,),
    models.BooleanField: (bool,),
    models.FloatField: (float,),
    models.ForeignKey: (int,),
    models.PositiveSmallIntegerField: (int,),
}


class Statement(NamedTuple):
    sql: str
    values: Sequence[Any]
    locks: Sequence[str] = ()  # taken just before it, and held until its transaction ends


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", sql)


def run(statement: Statement) -> list[tuple[Any, ...]]:
    """For a statement that returns rows."""
    database: Any = connections["default"]
    if database.vendor == "postgresql":
        return run_together([statement])[0]
    with database.cursor() as cursor:
        return list(cursor.execute(statement.sql, statement.values).fetchall())


def run_together(statements: Sequence[Statement], database: Any = None) -> list[list[tuple[Any, ...]]]:
    """On PostgreSQL, in one round trip and one transaction. Every lock is taken first, in one order."""
    database = database or connections["default"]
    locks = sorted({lock for statement in statements for lock in statement.locks})
    return database.run_prepared([(_numbered(each.sql), each.values) for each in statements], locks)


def joined(separator: str, parts: Sequence[Statement]) -> Statement:
    return Statement(
        separator.join(part.sql for part in parts),
        [value for part in parts for value in part.values],
        [lock for part in parts for lock in part.locks],
    )


def all_hold(conditions: Sequence[Statement]) -> bool:
    both = joined(" AND ", conditions)
    return not conditions or bool(run(both._replace(sql=f"SELECT 1 WHERE {both.sql}")))


def make(change: Statement) -> bool:
    """Whether it changed a row."""
    return bool(run(change._replace(sql=f"{change.sql} RETURNING 1")))


def _stored(field: Any, value: Any, database: Any) -> Any:
    """Most values are stored as they are, and asking Django about each costs more than the INSERT."""
    if type(field) is JSONText:
        return None if value is None and field.null else exact_json.dumps(value)
    if value is None or type(value) in _PLAIN.get(type(field), ()):
        return value
    return field.get_db_prep_save(value, database)


def insert(row: Model, *, provided: Statement | None = None) -> Statement:
    """Like `save`, for a model that has no history. `provided` is a condition in SQL."""
    database, (fields, sql), held = connections["default"], _inserting(type(row)), vars(row)
    values = [_stored(field, held[field.attname], database) for field in fields]
    condition = provided or Statement("true", [])
    return Statement(f"{sql} WHERE {condition.sql}", [*values, *condition.values], condition.locks)


def insert_many(rows: Sequence[Model]) -> None:
    """Like `bulk_create` for rows whose keys are set, at a third of its cost."""
    if rows:
        with connections["default"].cursor() as cursor:
            cursor.executemany(_inserting(type(rows[0]))[1], [insert(row).values for row in rows])


@cache
def _inserting(model: type[Model]) -> tuple[list[Any], str]:
    fields = [field for field in model._meta.concrete_fields if not field.auto_created]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return fields, f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {', '.join(['%s'] * len(fields))}"


def update(row: Model, changes: dict[str, Any], *, where: str, among: Sequence[Any]) -> Statement:
    """It changes the row only if the column `where` holds one of `among`."""
    database, meta = connections["default"], row._meta
    fields: list[Any] = [*map(meta.get_field, changes), meta.pk]
    values = [_stored(f, v, database) for f, v in zip(fields, [*changes.values(), row.pk], strict=True)]
    *assigned, key = (f'"{field.column}" = %s' for field in fields)
    # Written so that the planner takes the key's index, whatever it believes of the other column's.
    condition = f"""{key} AND "{where}" || '' IN ({", ".join(["%s"] * len(among))})"""
    return Statement(f"UPDATE {meta.db_table} SET {', '.join(assigned)} WHERE {condition}", [*values, *among])
