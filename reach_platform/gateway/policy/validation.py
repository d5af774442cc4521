"""Checking an expression against what it will see, before it is saved."""

from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from probes import expressions
from probes.cel.errors import ExpressionError, TypeMismatch
from probes.cel.numbers import is_number
from probes.models import Action, Probe
from probes.schema import did_you_mean
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.expression_text import Path, fields_in, memberships_in, runnable

_SAMPLES = {"string": "1", "number": 1.0, "integer": 1, "boolean": True, "array": []}
_PER_ACTION = ("params", "facts")
_MOST_LISTED = 10


def _sample(schema: Any, depth: int = 0) -> Any:
    schema = schema if isinstance(schema, dict) and depth < 8 else {}
    if "properties" in schema:
        return {name: _sample(inner, depth + 1) for name, inner in schema["properties"].items()}
    return _SAMPLES.get(str(schema.get("type")))


def _variables(action: Action) -> dict[str, Any]:
    params = _sample(action.parameters if action.parameters_are_known else None)
    facts = dict.fromkeys(action.facts or ())
    return PolicyContext.of(
        action, params, user=User(), agent=Agent(), ip="", now=timezone.now(), facts=facts
    ).variables()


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


def validate_expression(
    expression: str, actions: list[Action], *, gives: str = "condition", more: dict[str, Any] | None = None
) -> None:
    """Raises ExpressionError. `gives` is `condition`, `number` or `anything`. No actions means all of them.

    `more` holds samples of further variables.
    """
    checked = actions or [Action(probe=Probe(), parameters={"properties": {}})]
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
