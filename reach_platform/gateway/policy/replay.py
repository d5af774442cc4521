"""Deciding recorded calls again under other policies. It contacts no target and changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial

from django.db.models import Q, QuerySet

from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import engine
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import Cause, Reason
from reach_platform.gateway.policy.replay_history import COLUMNS, History, Row
from reach_platform.gateway.policy.schema import PolicyEntry

_BATCH = 200
# What a hold or a rule asks for: a quorum, and approvers. None stands for the action's own.
_Demand = tuple[int | None, tuple[str, ...] | None]


@dataclass(frozen=True)
class Replayed:
    id: str
    action: str
    was: str
    would_be: str | None  # None where the call lacks something that the policies need
    rule: str | None = None
    needed: str | None = None  # who had to approve, such as "2 from group:finance"
    would_need: str | None = None

    @property
    def changed(self) -> bool:
        other_approvers = self.needed is not None and self.needed != self.would_need
        return self.would_be is not None and (self.would_be != self.was or other_approvers)


def calls_since(since: datetime | None) -> QuerySet[Call]:
    return Call.objects.filter(created_at__gte=since) if since else Call.objects.all()


def replay(policies: list[PolicyEntry], *, since: datetime | None = None) -> Iterator[Replayed]:
    """One result for each call, oldest first."""
    history = History(policies)
    decider = _Decider(policies, history)
    for row in _oldest_first(calls_since(since and since - history.longest_window())):
        context = history.context_of(row)
        if since is None or row["created_at"] >= since:
            yield decider.decide(row, engine.decide(context, policies) if context else None)


def _oldest_first(calls: QuerySet[Call]) -> Iterator[Row]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    rows, later = calls.order_by("created_at", "id").values(*COLUMNS), Q()
    while batch := list(rows.filter(later)[:_BATCH]):
        yield from batch
        last = batch[-1]
        later = Q(created_at__gte=last["created_at"]) & ~Q(created_at=last["created_at"], id__lte=last["id"])


def _demand(quorum: int | None, approvers: list[str] | None) -> _Demand:
    return quorum, None if approvers is None else tuple(approvers)


def _approvers_in_words(history: History, action_id: int, demands: frozenset[_Demand]) -> str | None:
    holds = [
        Reason(Cause.RULE, quorum=quorum, approvers=None if names is None else list(names))
        for quorum, names in demands
    ]
    needs = requirements_for(history.action(action_id), None, holds).needs
    return " and ".join(sorted(map(str, needs))) or None


class _Decider:
    def __init__(self, policies: list[PolicyEntry], history: History) -> None:
        self._demands = {
            (policy.id, rule.id): _demand(rule.quorum, rule.approvers)
            for policy in policies
            for rule in policy.rules
        }
        self._approvers = lru_cache(maxsize=1024)(partial(_approvers_in_words, history))

    def decide(self, row: Row, decision: engine.Decision | None) -> Replayed:
        named = (str(row["id"]), row["action_name"])
        if decision is None:  # denied before any policy was asked, and no policy can loosen that
            return Replayed(*named, "deny", "deny")
        was = row["context"]["decision"]
        if decision.is_undecided:
            return Replayed(*named, was, None)
        # Both sides take the action's own approvers as they are today, so only the policies make a difference.
        held = row["holds"] if was == "approve" else []  # an edit keeps holds that no longer apply
        before = frozenset(_demand(h["quorum"], h["approvers"]) for h in held if not h["confirm"])
        after = frozenset(_demand(h.quorum, h.approvers) for h in decision.reasons if not h.confirm)
        needed, would_need = (self._approvers(row["action"], demands) for demands in (before, after))
        rule = self._responsible_rule(row, decision, before)
        return Replayed(*named, was, decision.outcome, rule, needed, would_need)

    def _responsible_rule(
        self, row: Row, decision: engine.Decision, before: frozenset[_Demand]
    ) -> str | None:
        """The rule that asks for more, or else the one that no longer stops the call."""
        was = row["context"]["decision"]
        recorded = [
            match["rule"]
            for match in row["context"]["rules"]
            if match["policy"] and not match["watch"] and match["then"] == was
        ]
        if not was == decision.outcome == "approve":
            return decision.deciding_rule or next(iter(recorded), None)
        holding = [one for one in decision.matches if one.policy and not one.watch and one.then == was]
        stricter = [one.rule for one in holding if self._demands[one.policy, one.rule] not in before]
        gone = [rule for rule in recorded if rule not in {one.rule for one in holding}]
        return next(iter(stricter + gone + recorded), None)
