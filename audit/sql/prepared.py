"""Querysets that are compiled once. Nothing that was read is kept: each run asks the database."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.models import Expression, Field, QuerySet
from django.db.models.base import ModelState

from audit.sql.statements import Statement, run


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

    def rows(self, **given: Any) -> list[Any]:
        compiler, sql, slots, converters = self._compiled
        database = connections["default"]
        values = [slot.output_field.get_db_prep_value(given[slot.name], database) for slot in slots]
        return list(compiler.apply_converters(run(Statement(sql, values)), converters))

    def first(self, **given: Any) -> Any:
        """An instance, with its related rows and annotations."""
        if not (rows := self.rows(**given)):
            return None
        compiler = self._compiled[0]
        instance = _instance(compiler.klass_info, compiler.select, rows[0])
        vars(instance).update({name: rows[0][place] for name, place in compiler.annotation_col_map.items()})
        return instance


def _instance(shape: dict[str, Any], columns: list[Any], row: list[Any]) -> Any:
    """As `Model.from_db`, without the signals and defaults that make it slow."""
    model = shape["model"]
    values = {columns[place][0].target.attname: row[place] for place in shape["select_fields"]}
    if values[model._meta.pk.attname] is None:
        return None
    instance, state = model.__new__(model), ModelState()
    state.adding, state.db = False, "default"
    vars(instance).update(values, _state=state)
    for related in shape.get("related_klass_infos", ()):
        related["local_setter"](instance, other := _instance(related, columns, row))
        if other is not None:
            related["remote_setter"](other, instance)
    return instance


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, str) and re.fullmatch(r"[\w.]*", value):
        return f"'{value}'"
    raise TypeError(f"A prepared query needs a Slot for {value!r}.")
