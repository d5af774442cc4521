"""`where` and `having`, as SQL."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from probes.kinds.base import invalid
from probes.kinds.database.structured.asked import Condition, Related
from probes.kinds.database.structured.scope import Scope
from probes.kinds.database.structured.sources import bound
from probes.kinds.database.structured.terms import DATES, NUMBERS, Term, typed

_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Conditions:
    scope: Scope
    parameter: str
    outputs: Callable[[str], Term] | None = None  # for `having`, in place of the scope's columns

    def __call__(self, tests: Sequence[Condition]) -> list[Any]:
        return [self._sql(test) for test in tests]

    def _sql(self, test: Condition) -> Any:
        if test.any or test.all:
            return sa.or_(*self(test.any)) if test.any else sa.and_(*self(test.all))
        if related := test.some or test.none:
            return self._exists(related) if test.some else ~self._exists(related)
        assert test.column
        term = self.outputs(test.column) if self.outputs else self.scope.term(test.column, self.parameter)
        if test.op in ("is_null", "not_null") or test.value is None:
            return term.sql.is_(None) if test.op in ("is_null", "=") else term.sql.is_not(None)
        if test.op in ("in", "not_in"):
            sides = [self._sides(term, item) for item in test.value]
            among = sides[0][0].in_([value for _, value in sides])
            return among if test.op == "in" else ~among
        if test.op in _COMPARISONS:
            return _COMPARISONS[test.op](*self._sides(term, test.value))
        return self._matching(term, test.op, str(test.value))

    def _sides(self, term: Term, given: Any) -> tuple[Any, Any]:
        tables = self.scope.tables
        value = typed(tables, term, given, self.parameter)
        if tables.dialect == "sqlite" and isinstance(value, str):
            if term.family in DATES:  # as text, 2025-03-01 comes before 2025-03-01 00:00:00
                return sa.func.julianday(term.sql), sa.func.julianday(bound(value))
            if term.family in NUMBERS:
                return term.sql, sa.cast(bound(value), sa.Numeric)
        return term.sql, bound(value)

    def _matching(self, term: Term, how: str, pattern: str) -> Any:
        text = sa.cast(term.sql, sa.Text)
        if how != "like":
            return (text.icontains if how == "contains" else text.istartswith)(pattern, autoescape=True)
        # PostgreSQL would fail only on reaching a row that matches so far, even a hidden one.
        if re.sub(r"\\.", "", pattern, flags=re.S).endswith("\\"):
            raise invalid(self.parameter, f"{self.parameter}: a pattern cannot end with a lone backslash.")
        return text.like(pattern, escape="\\")

    def _exists(self, related: Related) -> Any:
        if self.outputs:
            raise invalid(self.parameter, "`some` and `none` test rows, so they belong in `where`.")
        source = self.scope.tables.find(related.table, self.parameter, related.name)
        link = self.scope.linking(
            self.scope.pairs_to(source, related, self.parameter), source.rows, self.parameter
        )
        inner = Scope(source, related.joins)
        rows: Any = sa.select(sa.literal_column("1")).select_from(inner.from_clause)
        rows = rows.where(link, *Conditions(inner, self.parameter)(related.where))
        return rows.correlate_except(*(one.rows for one in inner.sources)).exists()
