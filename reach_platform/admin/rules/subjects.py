"""What a condition can be about: parameters, facts, the person and the session."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from typing import Any

from django.contrib.auth.models import Group
from django.utils.translation import gettext as _

from audit.redaction import MASK
from probes.models import Action
from reach_platform.accounts.models import Agent, Department, User
from reach_platform.admin.rules.conditions import is_field_name
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import teams

NUMERIC = {"number", "decimal"}  # a decimal is a text that holds an amount, such as "250.00"
_RISKS = ("funds", "export", "delete", "external")
_MOST_FIELDS, _DEEPEST, _SAMPLES = 100, 4, 10
_TYPES = {bool: "boolean", str: "string", list: "array", dict: "object"}
_TYPES |= dict.fromkeys((int, float, Decimal), "number")


@dataclass(frozen=True)
class Gap:
    """One way in which a subject can have no value: this path is left out, or it is null."""

    path: str
    is_null: bool = False

    @property
    def is_open(self) -> str:
        return f"{self.path} == null" if self.is_null else f"!has({self.path})"

    @property
    def is_filled(self) -> str:
        return f"{self.path} != null" if self.is_null else f"has({self.path})"


@dataclass(frozen=True)
class Subject:
    path: str
    type: str = ""  # as in JSON Schema, or `decimal`. Empty where it is not known.
    item: str = ""  # the type of a list's items
    gaps: tuple[Gap, ...] = ()  # from the outside in
    choices: frozenset[str] | None = None  # the texts that it is known to take

    @property
    def is_fact(self) -> bool:
        return self.path.startswith("facts.")

    @property
    def element(self) -> str:
        """The type of a value that it can be compared with."""
        return self.item if self.type == "array" else self.type

    @property
    def always_exists(self) -> bool:
        never_empty = self.type in ("number", "boolean", "object") or self.path in ("user.name", "agent.id")
        return never_empty and not self.gaps


def words_for(path: str) -> str:
    fixed = {
        "user.name": _("the person"),
        "user.groups": _("the person's groups"),
        "user.department": _("the person's department"),
        "agent.id": _("the agent"),
        "action.risk": _("the action's risks"),
        "session.labels": _("what the session has seen"),
        "session.actions": _("what the session has called"),
        "total": _("the running total"),
    }
    return fixed.get(path) or path.partition(".")[2].replace(".", " › ") or path


def subjects_of(actions: list[Action], wanted: Iterable[str] = ()) -> dict[str, Subject]:
    """Those that all these actions have. A `wanted` field of a fact counts though no recent answer shows it."""
    each = [own_subjects(action, wanted) for action in actions]
    paths = [path for path in (each[0] if each else ()) if all(path in own for own in each)]
    shared = [_merged([own[path] for own in each]) for path in paths]
    return {subject.path: subject for subject in (*shared, *_fixed_subjects())}


def _merged(subjects: list[Subject]) -> Subject:
    gaps = {gap for subject in subjects for gap in subject.gaps}
    choices = [subject.choices for subject in subjects if subject.choices is not None]
    return Subject(
        subjects[0].path,
        _common({subject.type for subject in subjects}),
        _common({subject.item for subject in subjects}),
        tuple(sorted(gaps, key=lambda gap: (len(gap.path), gap.is_null))),
        frozenset().union(*choices) if len(choices) == len(subjects) else None,
    )


def _common(types: set[str]) -> str:
    types = types - {""}
    if types == NUMERIC:
        return "decimal"
    return types.pop() if len(types) == 1 else ""


def _fixed_subjects() -> list[Subject]:
    def column(model: Any, name: str) -> frozenset[str]:
        rows = teams.in_view(model.objects.all()) if model in (*teams.OWNED, Action) else model.objects
        return frozenset(rows.values_list(name, flat=True))

    labelled = teams.in_view(Action.objects.order_by()).values_list("labels", "probe__labels").distinct()
    labels = frozenset(label for row in labelled for own in row for label in own or ())
    return [
        Subject("total", "number"),
        Subject("user.name", "string", choices=column(User, "username")),
        Subject("user.department", "string", choices=column(Department, "name")),
        Subject("agent.id", "string", choices=column(Agent, "slug")),
        Subject("user.groups", "array", "string", choices=column(Group, "name")),
        Subject("session.labels", "array", "string", choices=labels),
        Subject("session.actions", "array", "string", choices=column(Action, "name")),
        Subject("action.risk", "array", "string", choices=frozenset(_RISKS)),
    ]


def own_subjects(action: Action, wanted: Iterable[str] = ()) -> dict[str, Subject]:
    recent = list(action.calls.values_list("params", "facts")[:_SAMPLES])
    found = list(_parameters(Subject("params"), action.parameters, [params for params, _facts in recent]))
    for name, fact in (action.facts or {}).items():
        answers = _values_of(name, [facts for _params, facts in recent])
        if "each" in fact:
            answers.append([])
        found += islice(_fact_fields(f"facts.{name}", answers or _results_of(fact["action"])), _MOST_FIELDS)
    found += [_fact(f"facts.{name}", [0]) for name in action.own_facts]
    subjects = {subject.path: subject for subject in found}
    for path in wanted:
        steps = path.split(".")
        if path.startswith("facts.") and ".".join(steps[:2]) in subjects and all(map(is_field_name, steps)):
            subjects.setdefault(path, _fact(path, []))
    return subjects


def _values_of(name: str, holders: list[Any]) -> list[Any]:
    found = (holder.get(name) for holder in holders if isinstance(holder, dict))
    return [value for value in found if value is not None and value != MASK]


def _type_of(values: list[Any]) -> str:
    texts = [value for value in values if isinstance(value, str)]
    amounts = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text) for text in texts) and "." in "".join(texts)
    types = {_TYPES.get(type(value), "") for value in values}
    return _common({"decimal" if amounts and kind == "string" else kind for kind in types})


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values if isinstance(value, list) for item in value]


def _parameters(holder: Subject, schema: dict[str, Any], values: list[Any]) -> Iterator[Subject]:
    for name, inner in schema.get("properties", {}).items():
        if not is_field_name(name):
            continue
        path, given = f"{holder.path}.{name}", _values_of(name, values)
        inner, nullable = _without_null(inner)
        items = _without_null(inner.get("items"))[0]
        gaps = [Gap(path)] * (name not in schema.get("required", ())) + [Gap(path, is_null=True)] * nullable
        types = _declared_type(inner, given), _declared_type(items, _items(given))
        subject = Subject(path, *types, (*holder.gaps, *gaps))
        allowed = inner.get("enum") or items.get("enum")
        if allowed and subject.element == "string":
            subject = replace(subject, choices=frozenset(one for one in allowed if isinstance(one, str)))
        yield subject
        if path.count(".") < _DEEPEST:
            yield from _parameters(subject, inner, given)


def _without_null(schema: Any) -> tuple[dict[str, Any], bool]:
    """The schema of a value that is not null, and whether it may be null."""
    schema = schema if isinstance(schema, dict) else {}
    forms = schema.get("anyOf") or schema.get("oneOf")
    if not forms and isinstance(schema.get("type"), list):
        forms = [schema | {"type": kind} for kind in schema["type"]]
    if not forms:
        return schema, "type" not in schema
    others = [form for form in forms if isinstance(form, dict) and form.get("type") != "null"]
    return others[0] if len(others) == 1 else {}, len(others) < len(forms)


def _declared_type(schema: dict[str, Any], given: list[Any]) -> str:
    kind = schema.get("type")
    if kind == "string" and "enum" not in schema:
        is_amount = schema.get("format") == "decimal" or _type_of(given) == "decimal"
        return "decimal" if is_amount else "string"
    if not isinstance(kind, str):
        return _type_of(schema.get("enum") or [])
    return "number" if kind == "integer" else kind


def _results_of(reader: str) -> list[Any]:
    called = Call.objects.filter(
        action__in=teams.in_view(Action.objects.filter(name=reader)), status=Status.SUCCEEDED
    )
    return list(called.values_list("result", flat=True)[:1])


def _fact(path: str, values: list[Any]) -> Subject:
    """A fact can be null, and any of its fields left out or null."""
    steps = path.split(".")
    paths = [".".join(steps[:depth]) for depth in range(2, len(steps) + 1)]
    gaps = [Gap(one, is_null) for one in paths for is_null in (False, True)]
    return Subject(path, _type_of(values), _type_of(_items(values)), tuple(gaps[1:]))


def _fact_fields(path: str, values: list[Any]) -> Iterator[Subject]:
    """Only a target knows a fact's fields, so they are taken from recent answers."""
    if not is_field_name(path.rpartition(".")[2]):
        return
    yield _fact(path, values)
    if path.count(".") < _DEEPEST:
        names = dict.fromkeys(name for value in values if isinstance(value, dict) for name in value)
        for name in filter(is_field_name, names):
            yield from _fact_fields(f"{path}.{name}", _values_of(name, values))
