"""Every use of the CEL library. It is imported late, since most sandbox processes never need it."""

from datetime import datetime, timedelta
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from probes.cel import numbers
from probes.cel.errors import ExpressionError, TypeMismatch

LONGEST = 2000
_ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "_%_")
_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
# To the checker, a quotient or a converted amount is a number of either kind.
_REDECLARED = "stdlib: {exclude_functions: [{name: '_/_'}, {name: double}]}"
_TYPE_NAMES = {
    type(None): "null",
    bool: "bool",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    datetime: "timestamp",
    timedelta: "duration",
}


def type_name(value: Any) -> str:
    return "number" if numbers.is_number(value) else _TYPE_NAMES.get(type(value), "type")


@cache
def _checker(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    whole, fraction, anything = cel.Type.INT, cel.Type.DOUBLE, cel.Type.DYN
    mixed = [[whole, fraction], [fraction, whole]]

    def declare(name: str, gives: Any, signatures: list[list[Any]]) -> Any:
        overloads = [cel.Overload(f"{name}{n}", gives, takes) for n, takes in enumerate(signatures)]
        return cel.FunctionDecl(name, overloads)

    functions = [
        *(declare(name, anything, mixed) for name in _ARITHMETIC if name not in ("_/_", "_%_")),
        *(declare(name, cel.Type.BOOL, mixed) for name in _ORDER),
        declare("_/_", anything, [*mixed, [whole, whole], [fraction, fraction], [cel.Type.UINT] * 2]),
        declare("_%_", anything, [*mixed, [fraction, fraction]]),
        declare("double", anything, [[anything]]),
        declare("round", anything, [[whole, whole], [fraction, whole]]),
        declare("sum", anything, [[cel.Type.LIST]]),
    ]
    types = {name: cel.Type.TIMESTAMP if name == "now" else anything for name in variables}
    config, extension = cel.NewEnvConfigFromYaml(_REDECLARED), cel.CelExtension("numbers", functions)
    return cel.NewEnv(config=config, variables=types, extensions=[extension])


def _compile(expression: str, variables: tuple[str, ...], *, check: bool) -> Any:
    if len(expression) > LONGEST:
        raise ExpressionError(f"an expression has at most {LONGEST} characters")
    if _readable(expression) != expression:
        raise ExpressionError("this is not valid CEL: it holds a character that is not text")
    try:
        return _checker(variables).compile(expression, disable_check=not check)
    except RuntimeError as error:
        reason = str(error).splitlines()[0].partition("<input>:")[2].partition(": ")[2]
        reason = reason.partition(" (in container")[0] or "it is nested too deeply"
        raise ExpressionError(f"this is not valid CEL: {reason}") from None


def serialized_tree(expression: str) -> bytes:
    """A `cel.expr.ParsedExpr` inside a `google.protobuf.Any`."""
    return bytes(_compile(expression, (), check=False).serialize())


def checked_type(expression: str, variables: tuple[str, ...]) -> str:
    """Such as BOOL or DYN. Raises ExpressionError for an unknown name, or types that can never fit."""
    return str(_compile(expression, variables, check=True).return_type().name())


def call(function: str, *arguments: Any) -> Any:
    """`function` is as in the syntax tree: `timestamp`, `.matches` or `_-_`."""
    types = [type_name(argument) for argument in arguments]
    if "list" in types or "map" in types:  # none of the library's functions looks inside one
        arguments = tuple(type(one)() if isinstance(one, list | dict) else one for one in arguments)
    try:
        data = {f"a{place}": _readable(argument) for place, argument in enumerate(arguments)}
        outcome = _compiled_call(function, tuple(types)).eval(data=data)
        value = outcome.plain_value()
    except (RuntimeError, ValueError, OverflowError):
        raise ExpressionError(f"{function.strip('_.')} could not be evaluated") from None
    if outcome.type().name() in ("ERROR", "UNKNOWN"):  # an error comes back as a value
        if "No matching overloads" in value:
            raise TypeMismatch(function, types)
        raise ExpressionError(str(value).partition(": ")[2][:200])
    return bytes(value) if isinstance(value, bytearray) else value


@lru_cache(maxsize=256)
def _compiled_call(function: str, types: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    names = [f"a{place}" for place in range(len(types))]
    if function in (*_ARITHMETIC, *_ORDER):
        text = function.strip("_").join(names)
    elif function.startswith("."):
        text = f"a0{function}({', '.join(names[1:])})"
    else:
        text = f"{function}({', '.join(names)})"
    # The library takes a time only for a variable that is declared as one.
    times = {"timestamp": cel.Type.TIMESTAMP, "duration": cel.Type.DURATION}
    variables = {name: times.get(kind, cel.Type.DYN) for name, kind in zip(names, types, strict=True)}
    return cel.NewEnv(variables=variables).compile(text, disable_check=True)


@lru_cache(maxsize=64)
def constant(name: str) -> Any:
    """A type, such as `string`, or None."""
    from cel_expr_python import cel

    try:
        return cel.NewEnv().compile(name).eval().plain_value()
    except RuntimeError:
        return None


def _readable(value: Any) -> Any:
    if isinstance(value, str):
        # The library stops reading at NUL, which would hide the rest from a rule.
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    if isinstance(value, float) or not numbers.is_number(value):
        return value
    exact: int | Fraction = numbers.exact(value)
    return int(exact) if exact.denominator == 1 and -(2**63) <= exact < 2**63 else float(exact)
