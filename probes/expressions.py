"""CEL expressions over JSON values."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from probes.cel import library
from probes.cel.errors import ExpressionError as ExpressionError
from probes.cel.program import Program, compile_tree
from probes.cel.syntax import parse


@lru_cache(maxsize=1024)
def compiled(expression: str, variables: tuple[str, ...]) -> Program:
    """Checks its names and types too."""
    library.checked_type(expression, variables)
    return compile_tree(parse(expression))


def require_condition(expression: str, variables: tuple[str, ...]) -> None:
    compiled(expression, variables)
    if library.checked_type(expression, variables) not in ("BOOL", "DYN"):
        raise ExpressionError("this must be true or false, such as a comparison")


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    return compiled(expression, tuple(values))(values)


def paths_from(variable: str, expression: str) -> list[list[str | int]]:
    """The fields of `variable` that it reads, such as ["lines", 0] for `before.lines[0]`."""
    return [list(path[1:]) for _, path in parse(expression).uses() if path[0] == variable]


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
