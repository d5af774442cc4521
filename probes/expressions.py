"""CEL expressions over JSON values."""

import contextlib
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

LONGEST = 2000
_STEP = re.compile(r"""\.(\w+)\b(?!\s*\()|\[(\d+)\]|\["([^"\\]*)"\]|\['([^'\\]*)'\]""")


class ExpressionError(ValueError):
    """The expression is not valid, or has no value for this input."""


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    from probes import cel_numbers

    # The library takes a datetime only for a variable that is declared as one.
    types = {name: cel.Type.TIMESTAMP if name == "now" else cel.Type.DYN for name in variables}
    return cel.NewEnv(variables=types, extensions=[cel_numbers.extension()])


@lru_cache(maxsize=1024)
def compiled(expression: str, variables: tuple[str, ...]) -> Any:
    if len(expression) > LONGEST:
        raise ExpressionError(f"an expression has at most {LONGEST} characters")
    try:
        return _environment(variables).compile(expression)
    except RuntimeError as error:
        reason = str(error).splitlines()[0].partition("<input>:")[2].partition(": ")[2]
        raise ExpressionError(f"this is not valid CEL: {reason.partition(' (in container')[0]}") from None


def require_condition(expression: str, variables: tuple[str, ...]) -> None:
    if compiled(expression, variables).return_type().name() not in ("BOOL", "DYN"):
        raise ExpressionError("this must be true or false, such as a comparison")


def _for_cel(value: Any) -> Any:
    if isinstance(value, dict):
        return {_for_cel(key): _for_cel(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_cel(item) for item in value]
    if isinstance(value, str):
        # The library stops reading at NUL, which would hide the rest from a rule.
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        return float(Decimal(value))
    return value


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    try:
        outcome = compiled(expression, tuple(sorted(values))).eval(data=_for_cel(dict(values)))
    except RuntimeError:
        raise ExpressionError("it could not be evaluated") from None
    # An error comes back as a value, and is truthy.
    if outcome.type().name() in ("ERROR", "UNKNOWN"):
        raise ExpressionError(str(outcome.plain_value()).partition(": ")[2][:200])
    return outcome.plain_value()


def paths_from(variable: str, expression: str) -> list[list[str | int]]:
    """The fields of `variable` that it reads, such as ["lines", 0] for `before.lines[0]`."""
    uses = re.finditer(rf"(?<![\w.]){variable}\b((?:{_STEP.pattern})*)", expression)
    return [[int(index) if index else "".join(name) for *name, index in _steps(use[1])] for use in uses]


def _steps(text: str) -> list[tuple[str, str, str, str]]:
    return [(field, double, single, index) for field, index, double, single in _STEP.findall(text)]


def evaluate_exactly(expression: str, values: Mapping[str, Any]) -> Any:
    """A bare path does not go through CEL, which would round a long number and replace a NUL."""
    if bare := re.fullmatch(rf"(\w+)(?:{_STEP.pattern})*", expression.strip()):
        with contextlib.suppress(LookupError, TypeError):
            value = values[bare[1]]
            for step in paths_from(bare[1], expression)[0]:
                value = value[step]
            return value
    return evaluate(expression, values)


def holds(expression: str, values: Mapping[str, Any]) -> bool:
    if not isinstance(outcome := evaluate(expression, values), bool):
        raise ExpressionError("it is neither true nor false")
    return outcome


def is_true(expression: str | None, values: Mapping[str, Any]) -> bool:
    """False where there is no expression, or no answer."""
    try:
        return bool(expression and holds(expression, values))
    except ExpressionError:
        return False
