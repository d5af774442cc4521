"""Formulas and totals that come out alike on every engine."""

import operator
from collections.abc import Callable
from decimal import Context, Decimal
from functools import reduce
from typing import Any

import sqlalchemy as sa

from probes.kinds.base import invalid
from probes.kinds.database.structured.sources import bound
from probes.kinds.database.structured.terms import DATES, NUMBERS, Family, Term

_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_EXACT, _SHOWN = Context(prec=60), Context(prec=15)
_MYSQL_QUOTIENT: Any = sa.DECIMAL(65, 24)  # its division adds only four places to those of the dividend


def rounded(value: Any) -> Any:
    """Each engine gives a quotient another number of digits. Whole units and cents are never cut."""
    if not isinstance(value, float | Decimal) or not (number := Decimal(str(value))).is_finite():
        return value
    number = (
        _SHOWN.plus(number) if number.adjusted() < 11 else Context(prec=number.adjusted() + 5).plus(number)
    )
    return int(number) if number == int(number) else number.normalize(_EXACT)


def _untyped(sql: Any) -> Any:
    return sa.type_coerce(sql, sa.types.NullType())


def _require_number(term: Term, dialect: str) -> None:
    # SQLite keeps numbers in columns of any type, and the functions below refuse what is none.
    if term.family in DATES or (term.family == "text" and dialect != "sqlite"):
        raise invalid(
            "aggregates", f"aggregates: {term.name} does not hold numbers. It has min, max and count."
        )


def formula(given: Any, column: Callable[[str], Term], dialect: str) -> Term:
    if isinstance(given, str):
        return column(given)
    if not isinstance(given, dict):
        number = Decimal(str(given))
        if not number.is_finite() or abs(number.adjusted()) > 24:
            raise invalid("aggregates", "aggregates: a number in a formula is between 1e-24 and 1e24, or 0.")
        if dialect == "sqlite":
            return Term(sa.func.reach_add(bound(str(number)), 0), "decimal")
        return Term(bound(number), "decimal")
    [(operation, operands)] = given.items()
    terms = [formula(operand, column, dialect) for operand in operands]
    return reduce(lambda left, right: _combined(operation, left, right, dialect), terms)


def _combined(operation: str, left: Term, right: Term, dialect: str) -> Term:
    for term in (left, right):
        _require_number(term, dialect)
    family: Family = "float" if "float" in (left.family, right.family) else "decimal"
    if dialect == "sqlite":
        sql = getattr(sa.func, f"reach_{operation}")(left.sql, right.sql)
    elif operation == "divide":
        sql = _dividend(left, dialect).op("/", precedence=8)(sa.func.nullif(right.sql, 0))
    elif left.family == right.family == "integer":  # which could overflow, or be unsigned
        wide = sa.cast(left.sql, sa.Numeric if dialect == "postgres" else sa.DECIMAL(65, 0))
        sql = _OPERATORS[operation](_untyped(wide), right.sql)
    else:
        sql = _OPERATORS[operation](left.sql, right.sql)
    return Term(
        _untyped(sql), family, is_quotient=operation == "divide" or left.is_quotient or right.is_quotient
    )


def _dividend(term: Term, dialect: str) -> Any:
    if term.family not in ("integer", "decimal"):
        return term.sql
    return _untyped(sa.cast(term.sql, sa.Numeric if dialect == "postgres" else _MYSQL_QUOTIENT))


def total(function: str, term: Term, dialect: str) -> Term:
    if function in ("count", "count_distinct"):
        return Term(
            sa.func.count(term.sql.distinct() if function != "count" else term.sql), "integer", "", False
        )
    if function in ("min", "max"):
        return Term(_untyped(getattr(sa.func, function)(term.sql)), term.family, is_quotient=term.is_quotient)
    _require_number(term, dialect)
    if dialect == "sqlite":
        sql = getattr(sa.func, f"reach_{function}")(term.sql)
    else:
        sql = getattr(sa.func, function)(
            _dividend(term, dialect) if (function, dialect) == ("avg", "mysql") else term.sql
        )
    family = "decimal" if term.family in NUMBERS or dialect == "sqlite" else term.family
    return Term(_untyped(sql), family, is_quotient=term.is_quotient or function == "avg")


def _decimal(value: Any) -> Decimal:
    """SQLite stores 0.99 as the nearest binary fraction, whose shortest text is 0.99 again."""
    return Decimal(str(value))


def _stored(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() and abs(number) < 2**63 else float(number)


def _operation(name: str) -> Callable[[Any, Any], Any]:
    def run(left: Any, right: Any) -> Any:
        if left is None or right is None or (name == "divide" and not _decimal(right)):
            return None
        return _stored(getattr(_EXACT, name)(_decimal(left), _decimal(right)))

    return run


class _Sum:
    def __init__(self) -> None:
        self.total, self.count = Decimal(), 0

    def step(self, value: Any) -> None:
        if value is not None:
            self.total, self.count = _EXACT.add(self.total, _decimal(value)), self.count + 1

    def finalize(self) -> int | float | None:
        return _stored(self.total) if self.count else None


class _Average(_Sum):
    def finalize(self) -> int | float | None:
        return _stored(_EXACT.divide(self.total, self.count)) if self.count else None


def teach_sqlite(connection: Any) -> None:
    """Its own arithmetic is binary, so a thousand prices add up to 2328.600000000004."""
    for name in (*_OPERATORS, "divide"):
        connection.create_function(f"reach_{name}", 2, _operation(name), deterministic=True)
    connection.create_aggregate("reach_sum", 1, _Sum)
    connection.create_aggregate("reach_avg", 1, _Average)
