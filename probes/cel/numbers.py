"""Exact arithmetic. JSON does not tell 9 from 9.0, so there is one kind of number."""

import math
import re
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

from agent_reach import exact_json
from probes.cel.errors import ExpressionError

Exact = int | Fraction
DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_KINDS = frozenset({int, float, Decimal, Fraction})
_MOST_BITS = 4096  # or a caller's numbers could make each step slower than the last
_MOST_DIGITS = 400


def is_number(value: Any) -> bool:
    return type(value) in _KINDS


def exact(number: int | float | Decimal | Fraction) -> Exact:
    """A float stands for the decimal that it prints as: 0.1 is one tenth."""
    if isinstance(number, int | Fraction):
        return number
    decimal = Decimal(repr(number)) if isinstance(number, float) else number
    if not decimal.is_finite() or abs(decimal.adjusted()) > _MOST_DIGITS:
        raise ExpressionError("a number is out of range")
    return Fraction(decimal)


def bounded(number: Exact) -> Exact:
    if max(number.numerator.bit_length(), number.denominator.bit_length()) > _MOST_BITS:
        raise ExpressionError("a number is out of range")
    return number


def from_text(text: str) -> float | Decimal:
    if not DECIMAL.fullmatch(text := text.strip()):
        raise ExpressionError("a text is not a number such as 1200.50")
    try:
        return exact_json.number(text)
    except ValueError as error:
        raise ExpressionError(str(error)) from None


def as_json(number: Fraction) -> int | float | Decimal:
    """With every digit, unless they never end, as in a third."""
    if number.denominator == 1:
        return number.numerator
    try:
        decimal = Context(_MOST_DIGITS, traps=[Inexact]).divide(number.numerator, number.denominator)
    except Inexact:
        decimal = Context(17).divide(number.numerator, number.denominator)
    return from_text(str(decimal))


def as_text(number: Exact) -> str:
    return f"{Decimal(str(as_json(Fraction(number)))):f}"


def divide(dividend: Exact, divisor: Exact) -> Exact:
    if not divisor:
        raise ExpressionError("division by zero")
    return Fraction(dividend, divisor)


def remainder(dividend: Exact, divisor: Exact) -> Exact:
    """With the dividend's sign, as in CEL."""
    return dividend - divisor * math.trunc(divide(dividend, divisor))


def round_half_up(number: Exact, places: Exact) -> Exact:
    if places.denominator != 1 or abs(int(places)) > _MOST_DIGITS:
        raise ExpressionError("round takes a whole number of places")
    unit = Fraction(10) ** -int(places)
    rounded = math.floor(abs(Fraction(number)) / unit + Fraction(1, 2)) * unit
    return -rounded if number < 0 else rounded
