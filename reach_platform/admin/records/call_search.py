"""Searching the list of calls."""

import re
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from agent_reach import exact_json
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.lists import starting
from reach_platform.gateway.models import Call

_MOST_NAMES = 200


def search(calls: QuerySet[Call], words: str) -> QuerySet[Call]:
    calls = calls.alias(
        params_text=Cast("params", TextField()), sensitive_text=Cast("sensitive", TextField())
    )
    for term in words.split()[:5]:
        name, equals, value = term.partition("=")
        ways = _by_parameter(name, value) if equals and name else _by_name(term)
        calls = calls.filter(Q(*ways, _connector=Q.OR)) if ways else calls.none()
    return calls


def _by_parameter(name: str, value: str) -> list[Q]:
    """Never by a sensitive one, whose value a search could otherwise confirm."""
    readings: list[Any] = [value]
    with suppress(ValueError):
        readings.append(exact_json.loads_untrusted(value))
    pairs = [exact_json.dumps({name: reading})[1:-1] for reading in readings]
    hiding = Action.objects.alias(listed=Cast("sensitive", TextField())).filter(listed__icontains=name)
    shown = ~Q(sensitive_text__icontains=name) & ~Q(action__in=hiding.values("pk"))
    return [Q(params_text__contains=pair + end) & shown for pair in pairs for end in (",", "}")]


def _by_name(term: str) -> list[Q]:
    """Part of a name is tried only if it is nobody's whole name."""
    columns: dict[str, tuple[Any, str]] = {
        "user": (User, "username"),
        "action": (Action, "name"),
        "agent": (Agent, "slug"),
        "probe": (Probe, "slug"),
    }
    for lookup in ("exact", "icontains"):
        found = {
            column: list(
                model.objects.filter(**{f"{name}__{lookup}": term}).values_list("pk", flat=True)[:_MOST_NAMES]
            )
            for column, (model, name) in columns.items()
        }
        if ways := [Q(**{f"{column}__in": ids}) for column, ids in found.items() if ids]:
            break
    if re.fullmatch("[0-9a-f]{4,32}", digits := term.lower().replace("-", "")):
        ways += [
            Q(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))),
            Q(**starting("trace_id", digits)),
        ]
    return ways
