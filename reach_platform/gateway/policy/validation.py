"""Checking an expression against what it will see, before it is saved."""

from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from probes import expressions
from probes.cel.errors import ExpressionError, TypeMismatch
from probes.cel.library import type_name
from probes.cel.numbers import is_number
from probes.cel.program import compile_tree
from probes.cel.syntax import Node
from probes.models import Action, Probe
from probes.schema import did_you_mean
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.expression_text import Path, fields_in, memberships_in, runnable, tree_of

_SAMPLES = {"string": "1", "number": 1.0, "integer": 1, "boolean": True, "array": []}
_PER_ACTION = ("params", "facts", "sources")
_MOST_LISTED = 10


def _sample(schema: Any, depth: int = 0) -> Any:
    schema = schema if isinstance(schema, dict) and depth < 8 else {}
    if "properties" in schema:
        return {name: _sample(inner, depth + 1) for name, inner in schema["properties"].items()}
    return _SAMPLES.get(str(schema.get("type")))


def _variables(action: Action) -> dict[str, Any]:
    params = _sample(action.parameters if action.parameters_are_known else None)
    facts = dict.fromkeys(action.fact_names)
    context = PolicyContext.of(
        action, params, user=User(), agent=Agent(), ip="", now=timezone.now(), facts=facts
    )
    return context.variables() | {"sources": params and {name: ["user"] for name in params}}


def _missing(path: Path, known: Any) -> str | None:
    for depth, step in enumerate(path):
        if known is None:
            return None  # the schema does not say what is inside
        if not isinstance(known, dict) or step not in known:
            fields = list(known) if isinstance(known, dict) else []
            listed = f" It has {', '.join(fields)}." if 0 < len(fields) <= _MOST_LISTED else ""
            hint = did_you_mean(step, fields) or listed
            return f"there is no {'.'.join(path[: depth + 1])}.{hint}"
        known = known[step]
    return None


def unguarded_params(expression: str, action: Action) -> Iterator[str]:
    """The optional parameters that it reads without first testing for them."""
    uses = fields_in(expression)
    guarded = {path for has, path in uses if has}
    guarded |= {(*holder, name) for name, holder in memberships_in(expression)}
    for has, path in uses:
        schema: Any = action.parameters
        for depth, step in enumerate(path[1 : -1 if has else None] if path[0] == "params" else (), 2):
            if not isinstance(schema, dict) or step not in schema.get("properties", {}):
                break
            if step not in schema.get("required", ()) and path[:depth] not in guarded:
                yield ".".join(path[:depth])
            schema = schema["properties"][step]


def never_equal(expression: str, actions: list[Action]) -> Iterator[tuple[str, str, str]]:
    """Each path that is compared with a value of another type, and the two types. CEL takes that for false."""
    samples = [_variables(action) for action in actions or [_any_action()]]
    for node in tree_of(expression).walk():
        values = _compared_with(node)
        if not (values and (path := node.children[0].path)):
            continue
        types = [
            (_type_in(node.children[0], one), _type_in(value, one)) for one in samples for value in values
        ]
        if all(ours and theirs and ours != theirs for ours, theirs in types):
            yield ".".join(map(str, path)), *types[0]


def _compared_with(node: Node) -> tuple[Node, ...]:
    match node:
        case Node("_!=_", (_, Node("literal", value=None))):
            return ()  # a harmless guard
        case Node("_==_" | "_!=_", (_, value)):
            return (value,)
        case Node("@in", (_, Node("[]", items))) if Node("literal") not in items:
            return items
    return ()


def _type_in(node: Node, sample: dict[str, Any]) -> str:
    """Empty where the schema does not say. A sample of an object does not tell whether it may be null."""
    try:
        name = type_name(compile_tree(node)(sample))
    except ExpressionError:
        return ""
    return name if node.kind == "literal" or name not in ("null", "map") else ""


def _any_action() -> Action:
    return Action(probe=Probe(), parameters={"properties": {}})


def validate_expression(
    expression: str, actions: list[Action], *, gives: str = "condition", more: dict[str, Any] | None = None
) -> None:
    """Raises ExpressionError. `gives` is `condition`, `number` or `anything`. No actions means all of them.

    `more` holds samples of further variables.
    """
    checked = actions or [_any_action()]
    samples = [_variables(action) | (more or {}) for action in checked]
    expressions.compiled(expression, tuple(sorted(samples[0])))
    uses = fields_in(expression)
    guarded = {path for has, path in uses if has}
    for path in (path for _, path in uses if path[1:] and path[0] in samples[0]):
        faults, varies = [_missing(path, sample) for sample in samples], path[0] in _PER_ACTION
        optional = varies and any(path[: len(known)] == known for known in guarded)
        if varies and not actions:
            if not optional:
                raise ExpressionError(
                    f"not every action has {'.'.join(path)}. List the `actions`, or test it with has()"
                )
        elif (all if optional else any)(faults):
            action, fault = next(pair for pair in zip(checked, faults, strict=True) if pair[1])
            raise ExpressionError(f"in {action.name}, {fault}" if varies else str(fault))
    for sample in samples:
        _check_result_type(expression, sample, gives)


def _check_result_type(expression: str, sample: dict[str, Any], gives: str) -> None:
    try:
        value = runnable(expression)(sample)
    except ExpressionError as error:
        if isinstance(error, TypeMismatch) and "null" not in error.types:  # null stands for an unknown type
            raise ExpressionError(f"{error}.") from None
        return
    if gives == "condition" and not isinstance(value, bool | None):
        raise ExpressionError("this must be true or false, such as a comparison")
    if gives == "number" and not (value is None or is_number(value)):
        raise ExpressionError("this must be a number")
