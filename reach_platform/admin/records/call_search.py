"""Searching and filtering the list of calls."""

import re
from collections import defaultdict
from collections.abc import Container
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.contrib.filters.admin import RadioFilter, TextFilter

from approvals.models import Review
from probes.models import Action, Probe
from reach_platform.accounts.grants import folded
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.lists import starting
from reach_platform.gateway.calls import search_index
from reach_platform.gateway.models import Call

_MOST_NAMES, _MOST_WORDS_IN_NAME = 200, 5
_NUMBER = r"(-?\d{1,30}(?:\.\d{1,30})?)"
_LOOKUPS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_NAMES: dict[str, tuple[Any, str]] = {
    "user": (User, "username"),
    "action": (Action, "name"),
    "agent": (Agent, "slug"),
    "probe": (Probe, "slug"),
}


def catch_up(request: HttpRequest) -> None:
    if not search_index.catch_up(seconds=0.3):
        messages.warning(request, _("Some calls are not in the search index yet, so this may miss them."))


def people_by_name() -> dict[str, list[int]]:
    """Under their folded username, name and email address. SQLite ignores case only in ASCII."""
    people = defaultdict(list)
    for pk, *names in User.objects.values_list("pk", "username", "display_name", "email"):
        for name in {folded(name) for name in names if name}:
            people[name].append(pk)
    return dict(people)


def search(calls: QuerySet[Call], text: str) -> QuerySet[Call]:
    """Every term must match. Call `search_index.catch_up` first."""
    words = re.findall(r'(?:[^\s"]|"[^"]*")+', re.sub(r"\s*([<>]=?|=)\s*", r"\1", text[:500]))
    people = people_by_name() if words else {}
    for term in _with_names_joined([word.replace('"', "") for word in words], people)[:5]:
        calls = calls.filter(_by_parameter(term) or _by_name(term, people))
    return calls


def _with_names_joined(words: list[str], people: Container[str]) -> list[str]:
    """The words of a person's name are one term."""
    terms = []
    while words:
        lengths = range(min(len(words), _MOST_WORDS_IN_NAME), 1, -1)
        length = next((n for n in lengths if folded(" ".join(words[:n])) in people), 1)
        terms.append(" ".join(words[:length]))
        words = words[length:]
    return terms


def _by_parameter(term: str) -> Q | None:
    if found := re.fullmatch(rf"([^=<>]+)={_NUMBER}\.\.{_NUMBER}", term):
        return search_index.with_number(found[1], gte=float(found[2]), lte=float(found[3]))
    if found := re.fullmatch(rf"([^=<>]+)([<>]=?){_NUMBER}", term):
        return search_index.with_number(found[1], **{_LOOKUPS[found[2]]: float(found[3])})
    if found := re.fullmatch(r"([^=<>]+)=(.*)", term):
        return search_index.with_words([search_index.pair_word(found[1], found[2])])
    return None


def _by_name(term: str, people: dict[str, list[int]]) -> Q:
    """The whole name of a person, action, agent or probe means just that. Anything else is also sought in the data."""
    if whole := _named(term, "exact"):
        return Q(*whole, _connector=Q.OR)
    ways = [search_index.with_words(search_index.words_in(term)), *_named(term, "icontains")]
    wanted = folded(term)
    if named := [
        pk for name, ids in people.items() if wanted == name or wanted in name.split() for pk in ids
    ]:
        ways.append(Q(user__in=named[:_MOST_NAMES]))
    if re.fullmatch("[0-9a-f]{6,32}", digits := term.lower().replace("-", "")):
        ways += [
            Q(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))),
            Q(**starting("trace_id", digits)),
        ]
    return Q(*ways, _connector=Q.OR)


def _named(term: str, lookup: str) -> list[Q]:
    if lookup != "exact" and not re.search(r"[^\W\d]", term):
        return []  # an order number is no part of a name
    found = {
        column: list(
            model.objects.filter(**{f"{name}__{lookup}": term}).values_list("pk", flat=True)[:_MOST_NAMES]
        )
        for column, (model, name) in _NAMES.items()
    }
    return [Q(**{f"{column}__in": ids}) for column, ids in found.items() if ids]


def decided_by(calls: QuerySet[Call], name: str) -> QuerySet[Call]:
    people = people_by_name().get(folded(name), [])
    votes = Review.objects.filter(Q(reviewer__in=people) | Q(on_behalf_of__in=people))
    return calls.filter(Q(approval__in=votes.values("approval")) | Q(plan__in=votes.values("approval__plan")))


class ApproverFilter(TextFilter):
    title, parameter_name = _("approver"), "approver"

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return decided_by(queryset, self.value()) if self.value() else queryset


class ParameterFilter(TextFilter):
    title, parameter_name = _("parameter, such as amount=100..500"), "parameter"

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return search(queryset, self.value()) if self.value() else queryset


class EffectFilter(RadioFilter):
    title, parameter_name = _("effect"), "effect"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Action.Effect.choices

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(write=self.value() == Action.Effect.WRITE) if self.value() else queryset
