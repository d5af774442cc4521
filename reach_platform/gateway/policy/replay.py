"""Deciding recorded calls again under other policies. It contacts no target and changes nothing."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from django.db.models import Q, QuerySet

from probes.expressions import ExpressionError
from probes.models import Action
from probes.units import seconds
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import engine, session_history, totals
from reach_platform.gateway.policy.context import PolicyContext, unread_facts
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.schema import PolicyEntry, Rule

Row = dict[str, Any]
_BATCH = 200
_COLUMNS = (
    *("id", "action", "action_name", "agent", "user", "key", "session_id", "client_ip", "params", "facts"),
    *("labels", "context", "holds", "status", "error", "approval", "created_at", "updated_at"),
)
_NOT_RECORDED_BY_0_1 = ("user.groups", "user.department", "user.email")


@dataclass(frozen=True)
class Replayed:
    id: str
    action: str
    was: str
    would_be: str | None  # None where the call lacks something that the policies need
    rule: str | None


def calls_since(since: datetime | None) -> QuerySet[Call]:
    return Call.objects.filter(created_at__gte=since) if since else Call.objects.all()


def replay(policies: list[PolicyEntry], *, since: datetime | None = None) -> Iterator[Replayed]:
    """One result for each call, oldest first."""
    history = _History(policies)
    for row in _oldest_first(calls_since(since and since - history.lead_in())):
        context = history.context_of(row)
        if since is None or row["created_at"] >= since:
            yield _decide(row, context, policies)
        history.mark_seen(row)


def _oldest_first(calls: QuerySet[Call]) -> Iterator[Row]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    rows, later = calls.order_by("created_at", "id").values(*_COLUMNS), Q()
    while batch := list(rows.filter(later)[:_BATCH]):
        yield from batch
        last = batch[-1]
        later = Q(created_at__gte=last["created_at"]) & ~Q(created_at=last["created_at"], id__lte=last["id"])


def _decide(row: Row, context: PolicyContext | None, policies: list[PolicyEntry]) -> Replayed:
    named = (str(row["id"]), row["action_name"])
    if context is None:  # denied before any policy was asked, and no policy can loosen that
        return Replayed(*named, "deny", "deny", None)
    decision, was = engine.evaluate(context, policies), _recorded_decision(row)
    if decision.is_undecided:
        return Replayed(*named, was, None, None)
    return Replayed(*named, was, decision.outcome, decision.deciding_rule or _recorded_rule(row, was))


def _has_context(row: Row) -> bool:
    return "decision" in (row["context"] or ())


def _denied_at_once(row: Row) -> bool:
    return bool(row["status"] == Status.DENIED and not row["approval"])


def _reached_policies(row: Row) -> bool:
    if _has_context(row) or not _denied_at_once(row):
        return True
    details = row["error"]["details"]
    return "rule" in details or details.get("reason") in ("untrusted_network", "no_approver")


def _recorded_decision(row: Row) -> str:
    if _has_context(row):
        return str(row["context"]["decision"])
    if _denied_at_once(row) and row["error"]["details"].get("reason") != "no_approver":
        return "deny"
    holds = [hold for hold in row["holds"] if not hold["why"].startswith("remembered values")]
    return "allow" if not holds else "confirm" if all(hold["confirm"] for hold in holds) else "approve"


def _recorded_rule(row: Row, was: str) -> str | None:
    """For a call that would now pass more easily: the rule that no longer stops it."""
    rules = (
        match for match in (row["context"] or {}).get("rules", ()) if match["policy"] and not match["watch"]
    )
    return next((match["rule"] for match in rules if match["then"] == was), None)


@dataclass
class _RunningTotal:
    rule: Rule
    sums: defaultdict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    leaving: list[tuple[datetime, str, Decimal]] = field(default_factory=list)  # a heap

    def count(self, row: Row, context: PolicyContext) -> Decimal:
        """Adds a call, and returns the sum of its group before it."""
        assert self.rule.total
        while self.leaving and self.leaving[0][0] <= row["created_at"]:
            _, group, amount = heapq.heappop(self.leaving)
            self.sums[group] -= amount
            if not self.sums[group]:
                del self.sums[group]
        try:
            group, amount = totals.share(self.rule.total, context)
        except ExpressionError:
            return Decimal(0)
        earlier = self.sums.get(group, Decimal(0))
        # One that was later rejected, or failed, counted until then.
        if not (_denied_at_once(row) or context.restores):
            until = row["created_at"] + timedelta(seconds=seconds(self.rule.total.window))
            until = until if row["status"] in totals.COUNTED else min(until, row["updated_at"])
            self.sums[group] += amount
            heapq.heappush(self.leaving, (until, group, amount))
        return earlier


class _History:
    """Fills in what a call did not record, because no rule asked for it then, from the calls before it."""

    def __init__(self, policies: list[PolicyEntry]) -> None:
        rules = [rule for policy in policies for rule in policy.rules]
        self._totals = {totals.name_of(rule): _RunningTotal(rule) for rule in rules if rule.total}
        self._action = cache(lambda pk: Action.objects.select_related("probe").get(pk=pk))
        self._agent = cache(lambda pk: Agent.objects.get(pk=pk))
        self._user = cache(lambda pk: User.objects.select_related("department").get(pk=pk))
        self._is_personal = cache(lambda pk: Key.objects.filter(pk=pk, user__isnull=False).exists())
        self._reads_session = cache(lambda pk: engine.reads_session(policies, self._action(pk)))
        self._tracks_sessions = any(reads(text, "session") for rule in rules for text in rule.expressions)
        self._seen: defaultdict[Any, dict[tuple[str, str], datetime]] = defaultdict(dict)

    def lead_in(self) -> timedelta:
        """How far back a total or a session can reach."""
        spans = [total.rule.total.window for total in self._totals.values() if total.rule.total]
        spans += Agent.objects.values_list("session_ttl", flat=True) if self._tracks_sessions else []
        return timedelta(seconds=max(map(seconds, spans), default=0))

    def context_of(self, row: Row) -> PolicyContext | None:
        """Once for each call, in order, since it also adds the call to the totals."""
        if not _reached_policies(row):
            return None
        action = self._action(row["action"])
        if _has_context(row):
            params, facts = row["params"], row["facts"] or {}
            context = PolicyContext.from_json(
                row["context"], params=params, facts=facts, unknown=unread_facts(action, facts)
            )
        else:
            context = self._context_of_release_0_1(row, action)
        if context.session is None and self._reads_session(action.pk):
            context = replace(context, session=self._session(row))
        covering = {
            name: total for name, total in self._totals.items() if total.rule.covers(context.action["name"])
        }
        worked_out = {name: total.count(row, context) for name, total in covering.items()}
        return replace(context, totals=worked_out | context.totals) if covering else context

    def _context_of_release_0_1(self, row: Row, action: Action) -> PolicyContext:
        context = PolicyContext.of(
            action,
            row["params"],
            user=self._user(row["user"]),
            groups=[],
            agent=self._agent(row["agent"]),
            ip=row["client_ip"],
            now=row["created_at"],
        )
        context = replace(context, unknown=context.unknown + _NOT_RECORDED_BY_0_1)
        if _recorded_decision(row) == "deny":
            return context
        # Its holds say whether its auth level applied, whatever the action's level is today.
        level = re.search(r"^auth level (\d)$", "\n".join(hold["why"] for hold in row["holds"]), re.M)
        return replace(context, auth_level=int(level[1]) if level else 1, auto_when="")

    def _scope(self, row: Row) -> Any:
        return row["key"] if self._is_personal(row["key"]) else row["session_id"]

    def _session(self, row: Row) -> dict[str, list[str]]:
        since = row["created_at"] - timedelta(seconds=seconds(self._agent(row["agent"]).session_ttl))
        recent = [key for key, at in self._seen.get(self._scope(row), {}).items() if at > since]
        return {kind: sorted(name for of, name in recent if of == kind) for kind in ("labels", "actions")}

    def mark_seen(self, row: Row) -> None:
        if self._tracks_sessions and row["status"] in session_history.ANSWERED:
            given = [
                ("labels", name) for name in (*(row["labels"] or ()), *self._action(row["action"]).all_labels)
            ]
            given += [("actions", row["action_name"])] * (row["status"] == Status.SUCCEEDED)
            self._seen[self._scope(row)] |= dict.fromkeys(given, row["updated_at"])
