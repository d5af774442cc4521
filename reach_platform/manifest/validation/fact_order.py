"""Ordering an action's facts. The gateway reads them as they are stored, each after those that it uses."""

from probes.expressions import ExpressionError
from probes.schema import SchemaError
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.schema import Fact


def in_reading_order(facts: dict[str, Fact]) -> dict[str, Fact]:
    """An order that already works is kept, which `graphlib` does not promise."""
    ordered: dict[str, Fact] = {}

    def add(name: str, waiting: list[str]) -> None:
        if name in waiting:
            cycle = " → ".join([*waiting[waiting.index(name) :], name])
            raise SchemaError(f"these facts form a cycle: {cycle}", "facts", name)
        if name not in ordered:
            for other in facts:
                if _uses(facts[name], other):
                    add(other, [*waiting, name])
            ordered[name] = facts[name]

    for name in facts:
        add(name, [])
    return ordered


def _uses(fact: Fact, other: str) -> bool:
    try:
        return any(reads(text, f"facts.{other}") for text in fact.expressions)
    except ExpressionError:
        return False  # `validate_references` says what is wrong with it
