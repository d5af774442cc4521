"""CEL's operators, and the functions that take or give numbers and collections."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from probes.cel import library, numbers
from probes.cel.errors import ExpressionError, TypeMismatch
from probes.cel.numbers import bounded, exact, is_number


def mismatch(name: str, *values: Any) -> TypeMismatch:
    return TypeMismatch(name, [library.type_name(value) for value in values])


def equal(left: Any, right: Any) -> bool:
    if is_number(left) and is_number(right):
        return exact(left) == exact(right)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    return library.type_name(left) == library.type_name(right) and bool(left == right)


def key_of(value: Any) -> Any:
    if isinstance(value, str | bool):
        return value
    if is_number(value):
        return int(number) if (number := exact(value)).denominator == 1 else number
    raise mismatch("[]", value)


def index(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        if (key := key_of(key)) not in holder:
            raise ExpressionError(f"there is no {str(key)[:100]!r}")
        return holder[key]
    if not (isinstance(holder, list) and is_number(key)):
        raise mismatch("[]", holder, key)
    if not isinstance(place := key_of(key), int) or not 0 <= place < len(holder):
        raise ExpressionError("the list has no item at that place")
    return holder[place]


def field(holder: Any, name: str) -> Any:
    if not isinstance(holder, dict):
        raise ExpressionError(f"a {library.type_name(holder)} has no field {name!r}")
    return index(holder, name)


def has(holder: Any, name: str) -> bool:
    if not isinstance(holder, dict):
        raise ExpressionError(f"a {library.type_name(holder)} has no field {name!r}")
    return name in holder


def _is_in(item: Any, holder: Any) -> bool:
    if isinstance(holder, list):
        return item in holder if isinstance(item, str) else any(equal(item, other) for other in holder)
    if isinstance(holder, dict):
        return key_of(item) in holder
    raise mismatch("in", item, holder)


def _arithmetic(name: str, compute: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if is_number(left) and is_number(right):
        return bounded(compute(exact(left), exact(right)))
    if name == "_+_" and any(isinstance(left, kind) and isinstance(right, kind) for kind in (str, list)):
        return left + right
    return library.call(name, left, right)


def _compare(name: str, compare: Callable[[Any, Any], bool], left: Any, right: Any) -> Any:
    if is_number(left) and is_number(right):
        return compare(exact(left), exact(right))
    return library.call(name, left, right)


def _not(value: Any) -> bool:
    if not isinstance(value, bool):
        raise mismatch("!", value)
    return not value


def _size(value: Any) -> int:
    if not isinstance(value, str | bytes | list | dict):
        raise mismatch("size", value)
    return len(value)


def _number(name: str, value: Any) -> numbers.Exact:
    if not is_number(value):
        raise mismatch(name, value)
    return exact(value)


def _sum(items: Any) -> numbers.Exact:
    if not isinstance(items, list):
        raise mismatch("sum", items)
    total: numbers.Exact = 0
    for item in items:
        total = bounded(total + _number("sum", item))
    return total


def _double(value: Any) -> numbers.Exact:
    return _number("double", numbers.from_text(value) if isinstance(value, str) else value)


def _int(value: Any) -> Any:
    return math.trunc(exact(value)) if is_number(value) else library.call("int", value)


def _string(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return numbers.as_text(exact(value)) if is_number(value) else library.call("string", value)


def _map(*parts: Any) -> dict[Any, Any]:
    made = dict(zip(map(key_of, parts[::2]), parts[1::2], strict=True))
    if len(made) * 2 < len(parts):
        raise ExpressionError("a map has the same key twice")
    return made


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": numbers.divide,
    "_%_": numbers.remainder,
    "round": numbers.round_half_up,
}
_ORDER = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_arithmetic, name, compute) for name, compute in _ARITHMETIC.items()},
    **{name: partial(_compare, name, compare) for name, compare in _ORDER.items()},
    "_==_": equal,
    "_!=_": lambda left, right: not equal(left, right),
    "!_": _not,
    "-_": lambda value: -_number("-", value),
    "@in": _is_in,
    "_[_]": index,
    "[]": lambda *items: list(items),
    "{}": _map,
    "dyn": lambda value: value,
    "size": _size,
    ".size": _size,
    "sum": _sum,
    "double": _double,
    "int": _int,
    "string": _string,
}


def function(name: str) -> Callable[..., Any]:
    return _FUNCTIONS.get(name) or partial(library.call, name)
