"""Writing the rule builder's conditions as CEL."""

import json
from dataclasses import replace
from typing import Any

from agent_reach import exact_json
from probes.cel.numbers import is_number
from probes.cel.syntax import Node, parse
from reach_platform.admin.rules.conditions import EMPTY, NEGATES, ORDER, Condition, operands
from reach_platform.admin.rules.subjects import NUMERIC, Gap, Subject


def as_cel(conditions: list[Condition], subjects: dict[str, Subject]) -> list[str]:
    """Tests to be joined by &&."""
    return [_guarded(condition, subjects) for condition in conditions]


def is_same(written: list[str], expression: str) -> bool:
    """Whether these tests are that expression, but for spelling and for reading a text as a number."""
    ours = [test for text in written for test in operands(parse(text), "_&&_")]
    return operands(parse(expression), "_&&_") in (ours, [_unconverted(test) for test in ours])


def _unconverted(node: Node) -> Node:
    if node.kind == "double":
        return node.children[0]
    return replace(node, children=tuple(map(_unconverted, node.children)))


def as_number(subject: Subject) -> str:
    """A target may give money as a number today and as a text tomorrow."""
    return subject.path if subject.type == "number" and not subject.is_fact else f"double({subject.path})"


def _guarded(condition: Condition, subjects: dict[str, Subject]) -> str:
    subject, other = subjects[condition.subject], subjects.get(condition.other)
    gaps = dict.fromkeys(gap for side in (subject, other) if side for gap in _gaps(side, condition, other))
    positive = NEGATES.get(condition.operator, condition.operator)
    test = _test(
        replace(condition, operator=positive), subject, other, negated=positive != condition.operator
    )
    if condition.operator not in NEGATES:
        return " && ".join([*(gap.is_filled for gap in gaps), test])
    return f"({' || '.join([*(gap.is_open for gap in gaps), test])})" if gaps else test


def _gaps(subject: Subject, condition: Condition, other: Subject | None) -> list[Gap]:
    """A fact that lacks the field is not among them: the rule then cannot be evaluated, so it denies."""
    null = Gap(subject.path, is_null=True)
    if condition.operator in ("absent", "present"):
        return [gap for gap in subject.gaps if gap != null]
    if not subject.is_fact:
        return list(subject.gaps)
    compares_as_is = not (other or subject.type == "array" or is_number(condition.values[0]))
    if condition.operator in ORDER or (compares_as_is and condition.operator not in ("includes", "lacks")):
        return []
    return [null]


def _test(condition: Condition, subject: Subject, other: Subject | None, *, negated: bool) -> str:
    if condition.operator == "present":
        return f"{subject.path} in {EMPTY}" if negated else f"!({subject.path} in {EMPTY})"
    if condition.operator in ("in", "includes"):
        test = _among_other(condition, subject, other) if other else _among_values(condition, subject)
        return f"!({test})" if negated else test
    operator = "!=" if negated else condition.operator
    if other is None:
        left = as_number(subject) if is_number(condition.values[0]) else subject.path
        return f"{left} {operator} {_literal(condition.values[0])}"
    if operator in ORDER or {subject.type, other.type} & NUMERIC:
        return f"{as_number(subject)} {operator} {as_number(other)}"
    return f"{subject.path} {operator} {other.path}"


def _among_values(condition: Condition, subject: Subject) -> str:
    path, [first, *_] = subject.path, condition.values
    listed = f"[{', '.join(map(_literal, condition.values))}]"
    if subject.type != "array" and condition.operator == "in":
        return f"{as_number(subject) if is_number(first) else path} in {listed}"
    item = "double(item)" if is_number(first) and (subject.item != "number" or subject.is_fact) else "item"
    in_list = f"{path}.exists(item, {item} in {listed})"
    if item == "item" and condition.operator == "includes":
        in_list = f"{_literal(first)} in {path}"
    in_text = f"{path}.contains({_literal(first if isinstance(first, str) else _literal(first))})"
    if subject.type:
        return in_list if subject.type == "array" else in_text
    return f"(type({path}) == string ? {in_text} : {in_list})"


def _among_other(condition: Condition, subject: Subject, other: Subject) -> str:
    if condition.operator == "includes" and subject.type == "string":
        return f"{subject.path}.contains({other.path})"
    if condition.operator == "includes":
        return f"{other.path} in {subject.path}"
    if subject.type == "array":
        return f"{subject.path}.exists(item, item in {other.path})"
    return f"{subject.path} in {other.path}"


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else exact_json.dumps(value)
