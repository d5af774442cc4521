"""A rule's running total, which stops a large call that was split into small ones."""

import hashlib
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from agent_reach import exact_json
from probes import expressions
from probes.expressions import Undecided
from probes.units import seconds
from reach_platform.gateway.models import UNFINISHED, Call, Status, Tally
from reach_platform.gateway.policy.facts import facts_of, spelt_out
from reach_platform.gateway.policy.shapes import Rule, Total

_COUNTED = (*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)


def _digest(value: Any) -> str:
    return hashlib.sha256(exact_json.canonical(value).encode()).hexdigest()[:32]


def key_of(total: Total) -> str:
    return _digest([total.sum, total.by])


def share(total: Total, facts: dict[str, Any]) -> tuple[str, Decimal]:
    """A call's group and amount. A negative amount adds nothing, or it could make room for others."""
    amount = expressions.evaluate(spelt_out(total.sum), facts)
    if isinstance(amount, bool) or not isinstance(amount, int | float) or amount != amount:
        raise Undecided("its `sum` is not a number")
    return _digest(str(expressions.evaluate(spelt_out(total.by), facts))), max(
        Decimal(repr(amount)), Decimal(0)
    )


def earlier_sum(rule: Rule, total: Total, group: str, *, before: datetime | None, now: datetime) -> Decimal:
    key = key_of(total)
    calls = Call.objects.filter(
        status__in=_COUNTED, created_at__gt=(before or now) - timedelta(seconds=seconds(total.window))
    )
    calls = calls.filter(created_at__lt=before) if before else calls
    calls = calls.filter(action__name__in=rule.actions) if rule.actions else calls
    uncounted = calls.exclude(tallies__total=key).select_related("action__probe", "agent", "user__department")
    Tally.objects.bulk_create(
        [_tally(call, total) for call in uncounted.defer("result")], ignore_conflicts=True
    )
    amounts = Tally.objects.filter(total=key, group=group, call__in=calls).values_list("amount", flat=True)
    return sum(map(Decimal, amounts), Decimal(0))


def _tally(call: Call, total: Total) -> Tally:
    facts = facts_of(
        call.action, call.params, user=call.user, agent=call.agent, ip=call.client_ip, now=call.created_at
    )
    try:
        group, amount = share(total, facts)
    except Undecided:  # made before the rule was, and without the values that it needs
        group, amount = "", Decimal(0)
    return Tally(total=key_of(total), call=call, group=group, amount=str(amount))
