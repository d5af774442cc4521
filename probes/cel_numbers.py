"""Arithmetic that CEL lacks. JSON does not tell 9 from 9.0, so whole numbers and fractions must mix."""

import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from cel_expr_python import cel

_INT, _DOUBLE = cel.Type.INT, cel.Type.DOUBLE
_ANY = cel.Type.DYN  # as the result's type, or comparing it with a whole number would not compile
_MIXED = [(_INT, _DOUBLE), (_DOUBLE, _INT)]


def _operator(name: str, compute: Callable[[Any, Any], float], pairs: list[tuple[Any, Any]]) -> Any:
    overloads = [
        cel.Overload(f"{name}{place}", _ANY, list(pair), impl=compute) for place, pair in enumerate(pairs)
    ]
    return cel.FunctionDecl(name, overloads)


def _round(number: float, places: int) -> float:
    return float(Decimal(repr(number)).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP))


def _sum(numbers: list[float]) -> float:
    return float(sum(Decimal(repr(number)) for number in numbers))


def extension() -> Any:
    functions = [
        _operator("_+_", operator.add, _MIXED),
        _operator("_-_", operator.sub, _MIXED),
        _operator("_*_", operator.mul, _MIXED),
        _operator("_/_", operator.truediv, _MIXED),
        _operator("_%_", math.fmod, [*_MIXED, (_DOUBLE, _DOUBLE)]),
        _operator("round", _round, [(_INT, _INT), (_DOUBLE, _INT)]),
        cel.FunctionDecl("sum", [cel.Overload("sum", _ANY, [cel.Type.LIST], impl=_sum)]),
    ]
    return cel.CelExtension("numbers", functions=functions)
