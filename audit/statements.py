"""SQL for the path that every call takes. Building and planning a query costs many times more than running it.

Nothing that was read is kept: each run asks the database.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import Expression, Field, Model, QuerySet, query


class Statement(NamedTuple):
    sql: str
    values: Sequence[Any]
    lock: str = ""  # taken just before it, and held until its transaction ends


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", sql)


def run(statement: Statement) -> list[tuple[Any, ...]]:
    """For a statement that returns rows."""
    database: Any = connections["default"]
    if database.vendor == "postgresql":
        return list(database.run_prepared(_numbered(statement.sql), statement.values, statement.lock))
    with database.cursor() as cursor:
        return list(cursor.execute(statement.sql, statement.values).fetchall())


def joined(separator: str, parts: Sequence[Statement]) -> Statement:
    return Statement(separator.join(part.sql for part in parts), [v for part in parts for v in part.values])


def make(change: Statement) -> bool:
    """Whether it changed a row."""
    return bool(run(change._replace(sql=f"{change.sql} RETURNING 1")))


def insert(row: Model, *, provided: Statement | None = None) -> Statement:
    """Like `save`, for a model that has no history. `provided` is a condition in SQL."""
    database, (fields, sql) = connections["default"], _inserting(type(row))
    values = [field.get_db_prep_save(getattr(row, field.attname), database) for field in fields]
    condition = provided or Statement("true", [])
    return Statement(f"{sql} WHERE {condition.sql}", [*values, *condition.values], condition.lock)


@cache
def _inserting(model: type[Model]) -> tuple[list[Any], str]:
    fields = [field for field in model._meta.concrete_fields if not field.auto_created]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return fields, f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {', '.join(['%s'] * len(fields))}"


def update(row: Model, changes: dict[str, Any], *, where: str, among: Sequence[Any]) -> Statement:
    """It changes the row only if the column `where` holds one of `among`."""
    database, meta = connections["default"], row._meta
    fields: list[Any] = [*map(meta.get_field, changes), meta.pk]
    values = [
        f.get_db_prep_save(v, database) for f, v in zip(fields, [*changes.values(), row.pk], strict=True)
    ]
    *assigned, key = (f'"{field.column}" = %s' for field in fields)
    # Written so that the planner takes the key's index, whatever it believes of the other column's.
    condition = f"""{key} AND "{where}" || '' IN ({", ".join(["%s"] * len(among))})"""
    return Statement(f"UPDATE {meta.db_table} SET {', '.join(assigned)} WHERE {condition}", [*values, *among])


class Slot(Expression):
    """Stands for a value in a Prepared query."""

    def __init__(self, name: str, kind: "type[Field[Any, Any]]") -> None:
        super().__init__(kind())
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self]


class Prepared:
    """A queryset that is compiled once, and run with values for its slots."""

    def __init__(self, build: Callable[[], QuerySet[Any, Any]]) -> None:
        self._build = build

    @cached_property
    def _compiled(self) -> tuple[Any, str, list[Slot], Any]:
        compiler: Any = self._build().query.get_compiler("default")
        sql, values = compiler.as_sql()
        # Constants go into the text, where a plan that is kept can rely on them.
        sql %= tuple("%s" if isinstance(value, Slot) else _literal(value) for value in values)
        converters = compiler.get_converters([column[0] for column in compiler.select])
        return compiler, sql, [value for value in values if isinstance(value, Slot)], converters

    @cached_property
    def _shape(self) -> tuple[slice, list[str], list[Any]]:
        compiler = self._compiled[0]
        places = compiler.klass_info["select_fields"]
        names = [compiler.select[place][0].target.attname for place in places]
        related = query.get_related_populators(compiler.klass_info, compiler.select, "default")  # type: ignore[call-arg]
        return slice(places[0], places[-1] + 1), names, related

    def rows(self, **given: Any) -> list[Any]:
        compiler, sql, slots, converters = self._compiled
        database = connections["default"]
        values = [slot.output_field.get_db_prep_value(given[slot.name], database) for slot in slots]
        return list(compiler.apply_converters(run(Statement(sql, values)), converters))

    def first(self, **given: Any) -> Any:
        """An instance, with its related rows and annotations."""
        if not (rows := self.rows(**given)):
            return None
        compiler, (own, names, related) = self._compiled[0], self._shape
        instance = compiler.klass_info["model"].from_db("default", names, rows[0][own])
        for populator in related:
            populator.populate(rows[0], instance)
        vars(instance).update({name: rows[0][place] for name, place in compiler.annotation_col_map.items()})
        return instance


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, str) and re.fullmatch(r"[\w.]*", value):
        return f"'{value}'"
    raise TypeError(f"A prepared query needs a Slot for {value!r}.")
