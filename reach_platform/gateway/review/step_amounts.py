"""Amounts that a plan fills in from earlier results, and their bounds."""

import re
from collections.abc import Iterable
from typing import Any

from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import PlanStep
from reach_platform.gateway.review import amounts

_AMOUNT_WORDS = {
    "amount",
    "total",
    "subtotal",
    "price",
    "sum",
    "cost",
    "fee",
    "cents",
    "balance",
    "quantity",
    "value",
}
_IDENTIFIER_WORDS = {"id", "ids", "uuid", "number", "no", "key", "ref", "reference", "code", "index", "sku"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def _is_named_as_amount(name: str) -> bool:
    return not _AMOUNT_WORDS.isdisjoint(_words(name)) and _words(name)[-1] not in _IDENTIFIER_WORDS


def _open_to_amounts(step: PlanStep, later: Iterable[str]) -> list[str]:
    """The parameters of a risky action that are filled in later, have no bound, and are no identifiers."""
    return [
        name
        for name in (later if step.action.risks else ())
        if name not in step.bounds
        if _is_named_as_amount(name)
        or _IDENTIFIER_WORDS.isdisjoint((_words(name)[-1], _words(step.links[name])[-1]))
    ]


def missing_bound(step: PlanStep, later: Iterable[str]) -> Problem | None:
    """As far as the schema tells. `unbounded_in` finds the rest, once the values are known."""
    for name in _open_to_amounts(step, later):
        schema = step.action.parameters["properties"][name]
        kinds = str(schema.get("type") if isinstance(schema, dict) else "")
        if "number" in kinds or "integer" in kinds or _is_named_as_amount(name):
            message = f"{name} is an amount that is filled in after people decide. Give the most it may be in `at_most`."
            return Problem(Code.INVALID_PARAMS, message, {"params": [name]})
    return None


def unbounded_in(step: PlanStep, params: dict[str, Any]) -> list[str]:
    return [name for name in _open_to_amounts(step, step.unknown) if amounts.has_amount(params.get(name))]


def broken_bound(step: PlanStep, params: dict[str, Any]) -> Problem | None:
    for name, most in step.bounds.items():
        value = params.get(name)
        if name in params and not (
            amounts.is_cap(most, like=value) and amounts.is_within(value, cap=most, like=value)
        ):
            message = f"{name} is not an amount from 0 to {most}, which is its bound in this plan."
            return Problem(Code.OUT_OF_BOUNDS, message, {"params": [name], "reason": "at_most"})
    return None
