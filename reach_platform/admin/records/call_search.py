"""Searching and filtering the list of calls."""

import re
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.contrib.filters.admin import TextFilter

from approvals.models import Review
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.lists import starting
from reach_platform.gateway.calls import search_index
from reach_platform.gateway.models import Call

_MOST_NAMES = 200
_NUMBER = r"(-?\d{1,30}(?:\.\d{1,30})?)"
_LOOKUPS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_NAMES: dict[str, tuple[Any, str]] = {
    "user": (User, "username"),
    "action": (Action, "name"),
    "agent": (Agent, "slug"),
    "probe": (Probe, "slug"),
}


def search(calls: QuerySet[Call], text: str) -> QuerySet[Call]:
    """Every term must match. Call `search_index.catch_up` first."""
    terms = re.findall(r'(?:[^\s"]|"[^"]*")+', re.sub(r"\s*([<>]=?|=)\s*", r"\1", text[:500]))
    for term in (term.replace('"', "") for term in terms[:5]):
        calls = calls.filter(_by_parameter(term) or _by_name(term))
    return calls


def _by_parameter(term: str) -> Q | None:
    if found := re.fullmatch(rf"([^=<>]+)={_NUMBER}\.\.{_NUMBER}", term):
        return search_index.with_number(found[1], gte=float(found[2]), lte=float(found[3]))
    if found := re.fullmatch(rf"([^=<>]+)([<>]=?){_NUMBER}", term):
        return search_index.with_number(found[1], **{_LOOKUPS[found[2]]: float(found[3])})
    if found := re.fullmatch(r"([^=<>]+)=(.*)", term):
        return search_index.with_words([search_index.pair_word(found[1], found[2])])
    return None


def _by_name(term: str) -> Q:
    """The whole name of a person, action, agent or probe means just that. Anything else is also sought in the data."""
    if whole := _named(term, "exact"):
        return Q(*whole, _connector=Q.OR)
    ways = [search_index.with_words(search_index.words_in(term)), *_named(term, "icontains")]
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


def decided_by(calls: QuerySet[Call], username: str) -> QuerySet[Call]:
    votes = Review.objects.filter(Q(reviewer__username=username) | Q(on_behalf_of__username=username))
    return calls.filter(approval__in=votes.values("approval"))


class ApproverFilter(TextFilter):
    title, parameter_name = _("approver"), "approver"

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return decided_by(queryset, self.value().strip()) if self.value() else queryset


class ParameterFilter(TextFilter):
    title, parameter_name = _("parameter, such as amount=100..500"), "parameter"

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return search(queryset, self.value()) if self.value() else queryset


class EffectFilter(admin.SimpleListFilter):
    title, parameter_name = _("effect"), "effect"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Action.Effect.choices

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(write=self.value() == Action.Effect.WRITE) if self.value() else queryset
