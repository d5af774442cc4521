"""What a recorded call's policies would have seen, including what no rule asked for at the time."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from probes.expressions import ExpressionError
from probes.models import Action
from probes.units import seconds
from reach_platform.accounts.models import Agent, Key
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import engine, session_history, totals
from reach_platform.gateway.policy.context import PolicyContext, unread_facts
from reach_platform.gateway.policy.schema import PolicyEntry, Rule, Total

Row = dict[str, Any]
_SESSION_COLUMNS = ("action", "action_name", "labels", "status", "created_at", "updated_at")
COLUMNS = (
    *_SESSION_COLUMNS,
    *("id", "agent", "user", "key", "session_id", "params", "facts", "context", "holds", "approval"),
)
_ANY_GROUP = ""


@dataclass
class _RunningTotal:
    rule: Rule
    total: Total
    sums: defaultdict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    unknown_until: dict[str, datetime] = field(default_factory=dict)  # by group
    leaving: list[tuple[datetime, str, Decimal]] = field(default_factory=list)  # a heap

    @property
    def window(self) -> timedelta:
        return timedelta(seconds=seconds(self.total.window))

    def count(self, row: Row, context: PolicyContext) -> Decimal | None:
        """Adds a call, and returns the sum of its group before it, or None if part of that is not known."""
        now, until = row["created_at"], self._counts_until(row, context)
        while self.leaving and self.leaving[0][0] <= now:
            _, group, amount = heapq.heappop(self.leaving)
            self.sums[group] -= amount
            if not self.sums[group]:
                del self.sums[group]
        try:
            group, amount = totals.share(self.total, context)
        except ExpressionError:
            unknown_in = self._group_of_unknown_share(context)
            if unknown_in is None:
                return Decimal(0)  # the rule meets the same error, and denies
            self.unknown_until[unknown_in] = max(until, self.unknown_until.get(unknown_in, until))
            return None
        earlier = self.sums[group]
        self.sums[group] += amount
        heapq.heappush(self.leaving, (until, group, amount))
        known = all(self.unknown_until.get(one, now) <= now for one in (group, _ANY_GROUP))
        return earlier if known else None

    def _counts_until(self, row: Row, context: PolicyContext) -> datetime:
        """One that was later rejected, or failed, counted until then."""
        asked: datetime = row["created_at"]
        if context.restores or (row["status"] == Status.DENIED and not row["approval"]):
            return asked
        ended = asked + self.window if row["status"] in totals.COUNTED else row["updated_at"]
        return min(asked + self.window, ended)

    def _group_of_unknown_share(self, context: PolicyContext) -> str | None:
        """None if the share is not unknown, but an error."""
        try:
            group, _ = totals.share(self.total.model_copy(update={"sum": "0"}), context)
        except ExpressionError:
            return _ANY_GROUP if context.lacks_input_of(self.total.by) else None
        return group if context.lacks_input_of(self.total.sum) else None


@dataclass
class _Conversation:
    used_at: datetime
    seen: set[tuple[str, str]] = field(default_factory=set)


class History:
    def __init__(self, policies: list[PolicyEntry]) -> None:
        rules = [rule for policy in policies for rule in policy.rules]
        self._totals = {totals.name_of(rule): _RunningTotal(rule, rule.total) for rule in rules if rule.total}
        self.action = cache(lambda pk: Action.objects.select_related("probe").get(pk=pk))
        self._ttl = cache(lambda pk: timedelta(seconds=seconds(Agent.objects.get(pk=pk).session_ttl)))
        self._is_personal = cache(lambda pk: Key.objects.filter(pk=pk, user__isnull=False).exists())
        self._reads_session = cache(lambda pk: engine.reads_session(policies, self.action(pk)))
        self._conversations: dict[Any, _Conversation] = {}

    def longest_window(self) -> timedelta:
        return max((total.window for total in self._totals.values()), default=timedelta(0))

    def context_of(self, row: Row) -> PolicyContext | None:
        """Once for each call, in order, since it also adds the call to the totals and to its conversation."""
        context = self._recorded_context(row) if row["context"] else None
        if context and context.session is None and self._reads_session(row["action"]):
            context = replace(context, session=self._session(row))
        if conversation := self._conversations.get(self._scope(row)):
            self._continue(conversation, row)
        return context and self._with_totals(row, context)

    def _recorded_context(self, row: Row) -> PolicyContext:
        facts = row["facts"] or {}
        unknown = (*unread_facts(self.action(row["action"]), facts), *row["context"].get("unknown", ()))
        traced = row["context"].get("sources", {})
        declared = self.action(row["action"]).parameters["properties"]
        unknown += tuple(f"sources.{name}" for name in declared if name not in traced)
        return PolicyContext.from_json(row["context"], params=row["params"], facts=facts, unknown=unknown)

    def _with_totals(self, row: Row, context: PolicyContext) -> PolicyContext:
        sums = {
            name: total.count(row, context)
            for name, total in self._totals.items()
            if total.rule.covers(context.action["name"])
        }
        known = {name: amount for name, amount in sums.items() if amount is not None} | context.totals
        return replace(context, totals=known, unknown_totals=frozenset(sums.keys() - known.keys()))

    def _scope(self, row: Row) -> Any:
        """A person's own keys and connections to one agent share a conversation."""
        return (row["agent"], row["user"]) if self._is_personal(row["key"]) else row["session_id"]

    def _has_lapsed(self, row: Row, used_at: datetime, until: datetime) -> bool:
        return bool(self._is_personal(row["key"]) and until - used_at > self._ttl(row["agent"]))

    def _session(self, row: Row) -> dict[str, list[str]]:
        scope = self._scope(row)
        if scope not in self._conversations:
            self._conversations[scope] = self._conversation_before(row)
        conversation = self._conversations[scope]
        lapsed = self._has_lapsed(row, conversation.used_at, row["created_at"])
        seen = set() if lapsed else conversation.seen
        return {kind: sorted(name for of, name in seen if of == kind) for kind in ("labels", "actions")}

    def _conversation_before(self, row: Row) -> _Conversation:
        """It may have begun long before the calls that are replayed."""
        calls = Call.objects.filter(agent=row["agent"], user=row["user"])
        if self._is_personal(row["key"]):
            calls = calls.filter(key__user__isnull=False)
        else:
            calls = calls.filter(session_id=row["session_id"])
        conversation, began = _Conversation(row["created_at"]), row["created_at"]
        newest_first = calls.order_by("-created_at").values(*_SESSION_COLUMNS)
        while batch := list(newest_first.filter(created_at__lt=began)[:1000]):
            for earlier in batch:
                if self._has_lapsed(row, earlier["created_at"], began):
                    return conversation
                conversation.seen |= self._given_by(earlier)
                began = earlier["created_at"]
        return conversation

    def _continue(self, conversation: _Conversation, row: Row) -> None:
        if self._has_lapsed(row, conversation.used_at, row["created_at"]):
            conversation.seen.clear()
        conversation.used_at = row["created_at"]
        conversation.seen |= self._given_by(row)

    def _given_by(self, row: Row) -> set[tuple[str, str]]:
        if row["status"] not in session_history.ANSWERED:
            return set()
        labels = {*(row["labels"] or ()), *self.action(row["action"]).all_labels}
        called = {("actions", row["action_name"])} if row["status"] == Status.SUCCEEDED else set()
        return called | {("labels", name) for name in labels}
