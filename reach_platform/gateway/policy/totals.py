"""A rule's running total, which stops a large call that was split into small ones."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from probes.expressions import ExpressionError
from probes.units import seconds
from reach_platform.gateway import locks
from reach_platform.gateway.fingerprints import folded, sha256_of
from reach_platform.gateway.models import UNFINISHED, Call, Status, Tally
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.schema import PolicyEntry, Rule, Total

COUNTED = (*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)


def _digest(value: Any) -> str:
    return sha256_of(value)[:32]


def key_of(total: Total) -> str:
    return _digest([total.sum, total.by])


def name_of(rule: Rule) -> str:
    """By what is summed, so that a replay can use a recorded total only for the same sum."""
    assert rule.total
    return _name(rule.total.sum, rule.total.by, rule.total.window, *sorted(rule.actions or ()))


@lru_cache(maxsize=1024)
def _name(*definition: str) -> str:
    return _digest(definition)[:16]


def covering(policies: list[PolicyEntry], action: str) -> dict[str, tuple[Rule, Total]]:
    return {
        name_of(rule): (rule, rule.total)
        for policy in policies
        for rule in policy.rules
        if rule.total and rule.covers(action)
    }


def share(total: Total, context: PolicyContext) -> tuple[str, Decimal]:
    """A call's group and amount. A negative amount adds nothing, or it could make room for others."""
    amount = context.value_of(total.sum)
    if isinstance(amount, bool) or not isinstance(amount, int | float | Decimal) or amount != amount:
        raise ExpressionError("its `sum` is not a number")
    return _digest(folded(context.value_of(total.by))), max(Decimal(str(amount)), Decimal(0))


def read(
    policies: list[PolicyEntry], context: PolicyContext, *, before: datetime | None, excluding: UUID | None
) -> dict[str, Decimal]:
    """The sums of other calls. They stay exact until the transaction ends, since it holds their locks."""
    wanted, sums = covering(policies, context.action["name"]), {}
    locks.hold(*{key_of(total) for _, total in wanted.values()})
    for name, (rule, total) in wanted.items():
        try:
            group, _ = share(total, context)
        except ExpressionError:
            continue  # `evaluate` meets the same error, and denies
        since = (before or context.now) - timedelta(seconds=seconds(total.window))
        calls = Call.objects.filter(status__in=COUNTED, restores=False, created_at__gt=since)
        calls = calls.filter(created_at__lt=before) if before else calls
        calls = calls.exclude(pk=excluding) if excluding else calls
        sums[name] = _sum(
            calls.filter(action__name__in=rule.actions) if rule.actions else calls, total, group
        )
    return sums


def count_recent(policies: list[PolicyEntry]) -> datetime:
    """Tallies every call in a total's window while it still has its facts. Returns the earliest window's start."""
    earliest = now = timezone.now()
    for rule, total in ((rule, rule.total) for policy in policies for rule in policy.rules if rule.total):
        since = now - timedelta(seconds=seconds(total.window))
        calls = Call.objects.filter(
            status__in=(Status.SUCCEEDED, Status.UNKNOWN), created_at__gt=since, pruned=False
        )
        _count(calls.filter(action__name__in=rule.actions) if rule.actions else calls, total)
        earliest = min(earliest, since)
    return earliest


def _count(calls: QuerySet[Call], total: Total) -> None:
    uncounted = calls.exclude(tallies__total=key_of(total)).select_related(
        "action__probe", "agent", "user__department"
    )
    Tally.objects.bulk_create(
        [_tally(call, total) for call in uncounted.defer("result")], ignore_conflicts=True
    )


def _sum(calls: QuerySet[Call], total: Total, group: str) -> Decimal:
    _count(calls, total)
    amounts = Tally.objects.filter(total=key_of(total), group=group, call__in=calls).values_list(
        "amount", flat=True
    )
    return sum(map(Decimal, amounts), Decimal(0))


def _tally(call: Call, total: Total) -> Tally:
    context = PolicyContext.of(
        call.action,
        call.params,
        user=call.user,
        agent=call.agent,
        ip=call.client_ip,
        now=call.created_at,
        facts=call.facts,
    )
    context = replace(context, session=(call.context or {}).get("session"))
    try:
        group, amount = share(total, context)
    except ExpressionError:  # made before the rule was, and without the values that it needs
        group, amount = "", Decimal(0)
    return Tally(total=key_of(total), call=call, group=group, amount=str(amount))
