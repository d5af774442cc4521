"""SQL for the path that every call takes. Building and planning a query costs many times more than running it."""

import itertools
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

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
    values: Sequence[Any] = ()


@lru_cache(maxsize=1024)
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
    """On PostgreSQL, in one round trip and one transaction."""
    database = database or connections["default"]
    return database.run_prepared([(_numbered(each.sql), each.values) for each in statements])


def placeholders(values: Collection[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def db_time(moment: datetime) -> Any:
    return connections["default"].ops.adapt_datetimefield_value(moment)


def db_uuid(value: UUID) -> UUID | str:
    return value if connections["default"].vendor == "postgresql" else value.hex


def execute(change: Statement) -> None:
    """For a statement that returns no rows."""
    with connections["default"].cursor() as cursor:
        cursor.execute(change.sql, change.values)


def _stored(field: Any, value: Any, database: Any) -> Any:
    """Most values are stored as they are, and asking Django about each costs more than the INSERT."""
    if type(field) is JSONText:
        return None if value is None and field.null else exact_json.dumps(value)
    if value is None or type(value) in _PLAIN.get(type(field), ()):
        return value
    return field.get_db_prep_save(value, database)


def insert(row: Model) -> Statement:
    """Like `save`, for a model that has no history. It ends in WHERE, so that a condition can be added."""
    database, (fields, sql), held = connections["default"], _inserting(type(row)), vars(row)
    return Statement(sql, [_stored(field, held[field.attname], database) for field in fields])


def insert_many(rows: Sequence[Model]) -> None:
    """Like `bulk_create` for rows whose keys are set, at a third of its cost."""
    if rows:
        with connections["default"].cursor() as cursor:
            cursor.executemany(_inserting(type(rows[0]))[1], [insert(row).values for row in rows])


@cache
def _inserting(model: type[Model]) -> tuple[list[Any], str]:
    fields = [field for field in model._meta.concrete_fields if not field.auto_created]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return fields, f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {placeholders(fields)} WHERE true"


def update(row: Model, changes: dict[str, Any], *, by: str = "id") -> Statement:
    database, meta = connections["default"], row._meta
    fields: list[Any] = [meta.get_field(name) for name in (*changes, by)]
    values = [
        _stored(f, v, database) for f, v in zip(fields, [*changes.values(), getattr(row, by)], strict=True)
    ]
    *assigned, key = (f'"{field.column}" = %s' for field in fields)
    return Statement(f"UPDATE {meta.db_table} SET {', '.join(assigned)} WHERE {key}", values)
