"""A rule's running total, which stops a large call that was split into small ones."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit.chain import lock_head
from audit.sql import Statement, db_time
from probes.expressions import ExpressionError
from probes.units import seconds
from reach_platform.gateway.claims import Exclusive, Subject
from reach_platform.gateway.fingerprints import folded, sha256_of
from reach_platform.gateway.models import UNFINISHED, Call, Status, TotalBackfill, TotalShare
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.schema import PolicyEntry, Rule, Total

COUNTED = (*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)
_PRUNED = "pruned"  # in place of a group: the facts that the rule needs were removed before it was written
_CLOCK_SKEW = timedelta(minutes=1)
_LONGEST_PENDING = timedelta(days=1)  # a waiting call's window begins that much earlier than a new call's
_NEWER_SHARE = """SELECT call_id FROM gateway_totalshare
    WHERE total = %s AND "group" = %s AND at > %s AND id + 0 > %s LIMIT 1"""  # + 0 keeps it on the group's index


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


@dataclass(frozen=True)
class Totals:
    """What other calls add to the totals that cover a call."""

    sums: dict[str, Decimal] = field(default_factory=dict)  # by `name_of`
    claims: tuple[Exclusive, ...] = ()  # that no call has joined one of these groups since
    unknown: frozenset[str] = (
        frozenset()
    )  # those with a call in their window whose share cannot be worked out


def read(
    policies: list[PolicyEntry],
    context: PolicyContext,
    *,
    revision: int,
    stored: Call | None,
    edited: bool,
    planned: Sequence[PolicyContext] = (),
) -> Totals:
    """A `stored` call counts only those that were asked before it, unless it has been `edited`.

    `planned` are the steps of its plan that will be made before it.
    """
    sums, claims, unknown = {}, [], set()
    before = stored.created_at if stored and not edited else None
    for name, (rule, total) in covering(policies, context.action["name"]).items():
        try:
            group, _ = share(total, context)
        except ExpressionError:
            continue  # `decide` meets the same error, and denies
        _backfill(rule, total, revision)
        key, since = key_of(total), (before or context.now) - timedelta(seconds=seconds(total.window))
        shares = TotalShare.objects.filter(total=key, group__in=(group, _PRUNED), at__gt=since)
        rows = list(
            shares.values("id", "call", "call__status", "call__action__name", "at", "amount", "group")
        )
        counted = [
            row
            for row in rows
            if row["call__status"] in COUNTED and rule.covers(row["call__action__name"])
            if not (stored and row["call"] == stored.pk) and not (before and row["at"] >= before)
        ]
        sums[name] = sum((Decimal(row["amount"]) for row in counted), _planned(rule, total, group, planned))
        if any(row["group"] == _PRUNED for row in counted):
            unknown.add(name)
        values = [key, group, db_time(since), max((row["id"] for row in rows), default=0)]
        claims.append(Exclusive(Statement(_NEWER_SHARE, values), Subject.TOTAL, (f"{key} {group}",)))
    return Totals(sums, tuple(claims), frozenset(unknown))


def _planned(rule: Rule, total: Total, group: str, steps: Sequence[PolicyContext]) -> Decimal:
    """A share that is not known yet is counted once its step is made."""
    amounts = []
    for step in steps:
        with suppress(ExpressionError):
            if rule.covers(step.action["name"]) and not step.restores:
                amounts.append(share(total, step))
    return sum((amount for its_group, amount in amounts if its_group == group), Decimal(0))


def shares_of(call: Call, policies: list[PolicyEntry], context: PolicyContext) -> list[TotalShare]:
    """Unsaved. Putting a write back adds nothing to a total."""
    wanted = {key_of(total): total for _, total in covering(policies, context.action["name"]).values()}
    return [] if call.restores else [_share_of(call, total, context) for total in wanted.values()]


def _share_of(call: Call, total: Total, context: PolicyContext) -> TotalShare:
    try:
        group, amount = share(total, context)
    except (
        ExpressionError
    ):  # made without the values that the rule needs: before it, or while it only watches
        group, amount = _PRUNED if call.pruned else "", Decimal(0)
    return TotalShare(
        total=key_of(total), call_id=call.pk, group=group, amount=str(amount), at=call.created_at
    )


def backfill_all(policies: list[PolicyEntry], *, revision: int) -> datetime:
    """While the calls still have their facts. Returns the time before which no total needs a share."""
    rules = [(rule, rule.total) for policy in policies for rule in policy.rules if rule.total]
    for rule, total in rules:
        _backfill(rule, total, revision)
    return min((_needed_since(total) for _, total in rules), default=timezone.now())


def _needed_since(total: Total) -> datetime:
    return timezone.now() - timedelta(seconds=seconds(total.window)) - _LONGEST_PENDING


def _backfill(rule: Rule, total: Total, revision: int) -> None:
    """Once for each revision, since a call gets its share when it is stored, but only under the rules of that time."""
    name, now = name_of(rule), timezone.now()
    last = TotalBackfill.objects.filter(pk=name).first()
    if last and last.revision >= revision:
        return
    calls = Call.objects.filter(status__in=COUNTED, restores=False, created_at__gt=_needed_since(total))
    calls = calls.filter(updated_at__gt=last.at - _CLOCK_SKEW) if last else calls
    calls = calls.filter(action__name__in=rule.actions) if rule.actions else calls
    lacking = calls.exclude(total_shares__total=key_of(total)).defer("result").order_by()
    shares = [
        _share_of(call, total, _context_of(call))
        for call in lacking.select_related("action__probe", "agent", "user__department")
    ]
    with transaction.atomic():
        done = [TotalBackfill(name, revision, now)]
        TotalBackfill.objects.bulk_create(
            done, update_conflicts=True, unique_fields=["name"], update_fields=["revision", "at"]
        )
        lock_head()
        TotalShare.objects.bulk_create(shares, ignore_conflicts=True)


def _context_of(call: Call) -> PolicyContext:
    context = PolicyContext.of(
        call.action,
        call.params,
        user=call.user,
        agent=call.agent,
        ip=call.client_ip,
        now=call.created_at,
        facts=call.facts,
    )
    return replace(context, session=(call.context or {}).get("session"))
