"""Compiling a syntax tree, once, into a function of its variables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from probes.cel import library, numbers, operators
from probes.cel.errors import ExpressionError
from probes.cel.syntax import Node

MOST_STEPS = 100_000  # of all loops together, since a caller chooses the length of a list
UNKNOWN = Node("unknown")  # an error, which && and || ignore where the other side decides

Program = Callable[[Mapping[str, Any]], Any]
_Scope = dict[str, Any]
_Step = Callable[[_Scope], Any]
_STEPS_LEFT = "@"


class _TooManySteps(Exception):
    """Not an ExpressionError, which a loop would set aside and go on."""


def compile_tree(tree: Node) -> Program:
    """The program raises ExpressionError. What a path gives is returned as it came."""
    step = _compile(tree)

    def run(values: Mapping[str, Any]) -> Any:
        try:
            return _as_json(step({**values, _STEPS_LEFT: MOST_STEPS}))
        except _TooManySteps:
            raise ExpressionError(f"its loops take more than {MOST_STEPS} steps") from None

    return run


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return numbers.as_json(value) if type(value) is Fraction else value


def _compile(node: Node) -> _Step:
    kind, value, parts = node.kind, node.value, [_compile(child) for child in node.children]
    match kind:
        case "literal":
            return lambda scope: value
        case "name":
            return lambda scope: scope[value] if value in scope else _type_named(value)
        case "unknown":
            return _unknown
        case "field" | "has":
            read, [holder] = operators.field if kind == "field" else operators.has, parts
            return lambda scope: read(holder(scope), value)
        case "_&&_" | "_||_":
            decisive = kind == "_||_"
            return lambda scope: _decide(decisive, parts, scope)
        case "_?_:_":
            test, then, otherwise = parts
            return lambda scope: then(scope) if _truth(test(scope)) else otherwise(scope)
        case "all" | "exists" | "exists_one" | "map":
            return _compile_loop(kind, value, *parts)
    function = operators.function(kind)
    return lambda scope: function(*[part(scope) for part in parts])


def _compile_loop(kind: str, variable: str, items: _Step, test: _Step, *result: _Step) -> _Step:
    def turns(scope: _Scope) -> Iterator[_Step]:
        """The test, once for each item, with the variable set."""
        if not isinstance(found := items(scope), list | dict):
            raise operators.mismatch(kind, found)
        for item in found:
            scope[variable] = item
            scope[_STEPS_LEFT] -= 1
            if scope[_STEPS_LEFT] < 0:
                raise _TooManySteps
            yield test

    def loop(scope: _Scope) -> Any:
        outer = scope.get(variable)  # of an enclosing loop with the same variable
        try:
            if kind == "map":
                return [result[0](scope) for turn in turns(scope) if _truth(turn(scope))]
            if kind == "exists_one":
                return sum(_truth(turn(scope)) for turn in turns(scope)) == 1
            return _decide(kind == "exists", turns(scope), scope)
        finally:
            scope[variable] = outer

    return loop


def _decide(decisive: bool, tests: Iterable[_Step], scope: _Scope) -> bool:
    """As in CEL, one decisive answer outweighs an error in any other place."""
    fault = None
    for test in tests:
        try:
            if _truth(test(scope)) is decisive:
                return decisive
        except ExpressionError as error:
            fault = fault or error
    if fault:
        raise fault
    return not decisive


def _truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise operators.mismatch("a condition", value)
    return value


def _type_named(name: str) -> Any:
    if (found := library.constant(name)) is None:
        raise ExpressionError(f"there is no {name}")
    return found


def _unknown(scope: _Scope) -> Any:
    raise ExpressionError("a value is not known")
