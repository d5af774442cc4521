"""What an expression can see of a call, and checking an expression against that before it is saved."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.utils import timezone

from probes import expressions
from probes.expressions import ExpressionError
from probes.models import Action, Probe
from probes.schema import did_you_mean
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_BARE = re.compile(rf"({_STRING})|(?<![\w.])(user|agent|action)(?!\w|\s*(?:\[|\.\s*\w+\b(?!\s*\()))")
_FIELD = re.compile(
    rf"""{_STRING}|(has\(\s*)?(?<![\w.])(params|user|agent|action)((?:\.\w+\b(?!\s*\()|\[(?:{_STRING})\])+)"""
)
_SAMPLES = {"string": "1", "number": 1.0, "integer": 1, "boolean": True, "array": []}


@lru_cache(maxsize=1024)
def expand_names(expression: str) -> str:
    """`action == "x"` means its name. As written, it would compare an object and never be true."""
    return _BARE.sub(lambda match: match[1] or f"{match[2]}.name", expression)


def with_unknowns(expression: str, variables: tuple[str, ...]) -> str:
    """Each variable becomes an error, which CEL's && and || ignore where the other side decides."""
    if not variables:
        return expression
    named = re.compile(rf"({_STRING})|(?<![\w.])(?:{'|'.join(variables)})(?!\w)")
    return named.sub(lambda match: match[1] or "dyn(1/0)", expression)


def _typed(value: Any, schema: Any) -> Any:
    """CEL's arithmetic does not mix integers with fractions, so a number's type follows the schema."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        return {name: _typed(item, schema.get("properties", {}).get(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, schema.get("items")) for item in value]
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        kind = schema.get("type")
        return float(Decimal(value)) if kind == "number" else int(value) if kind == "integer" else value
    return value


@dataclass(frozen=True)
class PolicyContext:
    """Everything that the policies decide on."""

    params: dict[str, Any]
    user: dict[str, Any]
    agent: str
    action: dict[str, Any]
    auth_level: int
    auto_when: str
    ip: str
    now: datetime
    totals: dict[str, Decimal] = field(default_factory=dict)  # of earlier calls, by `policy/rule`
    unknown: tuple[str, ...] = ()  # variables without a value, when asking about calls in general

    @classmethod
    def of(
        cls,
        action: Action,
        params: dict[str, Any],
        *,
        user: User,
        agent: Agent,
        ip: str | None,
        now: datetime,
        groups: list[str] | None = None,
    ) -> "PolicyContext":
        if groups is None:
            groups = grants.group_names(user.pk) if user.pk else []
        department = user.department.name if user.department else ""
        real = bool(action.probe.type)  # a stand-in has no kind
        return cls(
            params=_typed(params, action.parameters),
            user={"name": user.username, "groups": groups, "department": department, "email": user.email},
            agent=agent.slug,
            action={
                "name": action.name,
                "probe": action.probe.slug,
                "effect": action.effect,
                "risk": action.risks if real else [],
            },
            auth_level=action.level if real else 1,
            auto_when=action.auto_when,
            ip=ip or "",
            now=now,
        )

    def variables(self) -> dict[str, Any]:
        return {
            "params": self.params,
            "user": self.user | {"username": self.user["name"]},
            "agent": dict.fromkeys(("name", "id"), self.agent),
            "action": self.action,
            "now": self.now,
            "ip": self.ip,
        }

    def as_json(self) -> dict[str, Any]:
        """Without the parameters, which the call has."""
        kept = ("user", "agent", "action", "auth_level", "auto_when", "ip", "totals")
        return {name: getattr(self, name) for name in kept} | {"now": self.now.isoformat()}


def _sample(schema: Any, depth: int = 0) -> Any:
    schema = schema if isinstance(schema, dict) and depth < 8 else {}
    if "properties" in schema:
        return {name: _sample(inner, depth + 1) for name, inner in schema["properties"].items()}
    return _SAMPLES.get(str(schema.get("type")))


def _missing(path: list[str], known: Any) -> str | None:
    for depth, step in enumerate(path):
        if known is None:
            return None  # the schema does not say what is inside
        if not isinstance(known, dict) or step not in known:
            return f"there is no {'.'.join(path[: depth + 1])}.{did_you_mean(step, known if isinstance(known, dict) else ())}"
        known = known[step]
    return None


def _fields_in(expression: str) -> list[tuple[bool, tuple[str, ...]]]:
    """Each path that it reads, and whether that is inside has()."""
    found = (match for match in _FIELD.finditer(expression) if match[2])
    return [(bool(match[1]), (match[2], *re.findall(r"""[^.\[\]"']+""", match[3]))) for match in found]


def unguarded_params(expression: str, action: Action) -> Iterator[str]:
    """The optional parameters that it reads without first testing for them."""
    uses = _fields_in(expression)
    guarded = {path for has, path in uses if has}
    for name, holder in re.findall(r"""["']([^"']+)["']\s+in\s+(params[\w.]*)""", expression):
        guarded.add((*holder.split("."), name))
    for has, path in uses:
        schema: Any = action.parameters
        for depth, step in enumerate(path[1 : -1 if has else None] if path[0] == "params" else (), 2):
            if not isinstance(schema, dict) or step not in schema.get("properties", {}):
                break
            if step not in schema.get("required", ()) and path[:depth] not in guarded:
                yield ".".join(path[:depth])
            schema = schema["properties"][step]


def names_quoted_in(expression: str) -> set[str]:
    return {text[1:-1] for text in re.findall(_STRING, expression)}


def validate_expression(
    expression: str, actions: list[Action], *, gives: str = "condition", with_total: bool = False
) -> None:
    """Raises Undecided. `gives` is `condition`, `number` or `anything`. No actions means all of them."""
    stand_in = Action(probe=Probe(), parameters={"properties": {}})
    samples = [
        PolicyContext.of(
            action,
            _sample(action.parameters if action.parameters_are_known else None),
            user=User(),
            agent=Agent(),
            ip="",
            now=timezone.now(),
        ).variables()
        | ({"total": 1.0} if with_total else {})
        for action in actions or [stand_in]
    ]
    expression = expand_names(expression)
    expressions.compiled(expression, tuple(sorted(samples[0])))
    uses = _fields_in(expression)
    guarded = {path for has, path in uses if has}
    for _, path in uses:
        faults = [_missing(list(path), sample) for sample in samples]
        optional = path[0] == "params" and any(path[: len(known)] == known for known in guarded)
        if not actions and path[0] == "params":
            if not optional:
                raise ExpressionError(
                    f"not every action has {'.'.join(path)}. List the `actions`, or test it with has()"
                )
        elif (all if optional else any)(faults):
            action, fault = next(pair for pair in zip(actions or [stand_in], faults, strict=True) if pair[1])
            raise ExpressionError(f"in {action.name}, {fault}" if path[0] == "params" else str(fault))
    for sample in samples:
        _check_result_type(expression, sample, gives)


def _check_result_type(expression: str, sample: dict[str, Any], gives: str) -> None:
    try:
        value = expressions.evaluate(expression, sample)
    except ExpressionError as error:
        if "No matching overloads" in str(error) and "null" not in str(error):
            hint = (
                " Write a whole number as 2.0 to compute with a fraction." if "double" in str(error) else ""
            )
            raise ExpressionError(f"the types do not fit: {str(error).rpartition(' : ')[2]}.{hint}") from None
        return
    if gives == "condition" and not isinstance(value, bool | None):
        raise ExpressionError("this must be true or false, such as a comparison")
    if gives == "number" and (isinstance(value, bool) or not isinstance(value, int | float | None)):
        raise ExpressionError("this must be a number")
