"""What a condition can be about: parameters, facts, the person and the session."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _

from probes.models import Action
from reach_platform.admin.rules.conditions import is_path
from reach_platform.gateway.models import Call, Status

_MOST_FIELDS = 100


@dataclass(frozen=True)
class Subject:
    type: str  # as in JSON Schema, or empty where it is not known
    optional: bool = False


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


def type_of(value: Any) -> str:
    kinds = {bool: "boolean", str: "string", list: "array", int: "number", float: "number", Decimal: "number"}
    return kinds.get(type(value), "")


def subjects_of(actions: list[Action]) -> dict[str, Subject]:
    """Those that all these actions have."""
    each = [dict(_own_subjects(action)) for action in actions]
    shared = {
        path: Subject(subject.type, any(own[path].optional for own in each))
        for path, subject in (each[0] if each else {}).items()
        if all(path in own for own in each) and is_path(path)
    }
    texts, lists = (
        ("user.name", "user.department", "agent.id"),
        ("user.groups", "session.labels", "session.actions", "action.risk"),
    )
    return (
        shared
        | {"total": Subject("number")}
        | dict.fromkeys(texts, Subject("string"))
        | dict.fromkeys(lists, Subject("array"))
    )


def _own_subjects(action: Action) -> Iterator[tuple[str, Subject]]:
    for name, schema in action.parameters.get("properties", {}).items():
        kind = schema.get("type") if isinstance(schema, dict) else None
        yield (
            f"params.{name}",
            Subject(kind if isinstance(kind, str) else "", name not in action.parameters.get("required", ())),
        )
    for name, fact in (action.facts or {}).items():
        yield f"facts.{name}", Subject("")
        yield from list(
            _fields(f"facts.{name}", None if "each" in fact else _sample(action, name, fact["action"]))
        )[:_MOST_FIELDS]


def _sample(action: Action, fact: str, reader: str) -> Any:
    """Only a target knows a fact's fields, so they are taken from a recent answer."""
    read = (facts and facts.get(fact) for facts in action.calls.values_list("facts", flat=True)[:5])
    called = Call.objects.filter(action__in=Action.objects.filter(name=reader), status=Status.SUCCEEDED)
    return next(filter(None, read), None) or called.values_list("result", flat=True).first()


def _fields(path: str, value: Any) -> Iterator[tuple[str, Subject]]:
    for name, item in value.items() if isinstance(value, dict) and path.count(".") < 4 else ():
        yield f"{path}.{name}", Subject(type_of(item))
        yield from _fields(f"{path}.{name}", item)
