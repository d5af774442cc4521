"""Applying the policies to one call. They only tighten, and a rule that cannot be evaluated denies."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from probes import expressions
from probes.models import Action, Level
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.audience import Hold
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import totals
from reach_platform.gateway.policy.facts import about, facts_of, spelt_out
from reach_platform.gateway.policy.shapes import PolicyEntry, Rule, Total
from reach_platform.gateway.problems import Code, Problem

Earlier = Callable[[Rule, Total, str], Decimal]


def entry_of(policy: Policy) -> dict[str, Any]:
    keys = {name: getattr(policy, name) for name in PolicyEntry.model_fields if name != "id"}
    return {"id": policy.slug} | {name: value for name, value in keys.items() if value not in (None, "", [])}


def stored_policies() -> list[PolicyEntry]:
    return [PolicyEntry.model_validate(entry_of(policy)) for policy in Policy.objects.filter(is_active=True)]


@lru_cache(maxsize=2)
def policies_at(revision: int) -> list[PolicyEntry]:
    """Every change to a policy makes a new revision, so no call reads them twice."""
    return stored_policies()


@dataclass
class Case:
    action: Action
    params: dict[str, Any]
    user: User
    agent: Agent
    ip: str | None
    now: datetime

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return facts_of(self.action, self.params, agent=self.agent, ip=self.ip, now=self.now)

    @cached_property
    def _user(self) -> dict[str, Any]:
        return about(self.user)

    def facts(self, *expressions: str) -> dict[str, Any]:
        """The user's groups cost a query, so they are read only for an expression that could name them."""
        return self._facts | {"user": self._user if "user" in " ".join(expressions) else {}}

    @property
    def skips_its_level(self) -> bool:
        return bool(self.action.auto_when) and expressions.surely(
            spelt_out(self.action.auto_when), self.facts(self.action.auto_when)
        )


def totals_for(policies: list[PolicyEntry], action: Action) -> set[str]:
    rules = (rule for policy in policies for rule in policy.rules if rule.covers(action.name))
    return {totals.key_of(rule.total) for rule in rules if rule.total}


def may_hold(policies: list[PolicyEntry], action: Action) -> bool:
    """Whether some call to this action could wait for people."""
    windows = (window for policy in policies for window in policy.sensitive_windows)
    return (
        action.level > Level.IMMEDIATE
        or any(
            action.is_write if window.actions is None else action.name in window.actions for window in windows
        )
        or any(
            rule.then != "deny" and rule.covers(action.name) for policy in policies for rule in policy.rules
        )
    )


def _denial(message: str, **details: str) -> Problem:
    return Problem(Code.POLICY_DENIED, f"{message} Tell the user; do not try to get round it.", details)


def judge(policies: list[PolicyEntry], case: Case, earlier: Earlier) -> list[Hold] | Problem:
    holds, name = [], case.action.name
    for policy in policies:
        if not policy.trusts(case.ip):
            return _denial(
                f"{case.ip or 'This address'} is outside the trusted networks.", reason="untrusted_network"
            )
        for window in policy.sensitive_windows:
            concerned = case.action.is_write if window.actions is None else name in window.actions
            if concerned and window.covers(case.now.astimezone(ZoneInfo(policy.timezone))):
                holds.append(Hold(f"sensitive time window {window.start}–{window.end} ({policy.timezone})"))
        for rule in (rule for rule in policy.rules if rule.covers(name)):
            try:
                facts = case.facts(rule.when, *((rule.total.sum, rule.total.by) if rule.total else ()))
                if rule.total:
                    group, amount = totals.share(rule.total, facts)
                    facts = facts | {"total": amount + earlier(rule, rule.total, group)}
                applies = expressions.holds(spelt_out(rule.when), facts)
            except expressions.Undecided as error:
                return _denial(
                    f"The rule {rule.id} cannot be evaluated for this call: {error}.", rule=rule.id
                )
            why = f"rule {rule.id}: {rule.description or rule.when}"
            if applies and rule.then == "deny":
                return _denial(
                    f"The rule {rule.id} forbids this. {rule.description or ''}".strip(), rule=rule.id
                )
            if applies:
                why += f" (the total is {facts['total']})" if rule.total else ""
                holds.append(Hold(why, rule.then == "confirm", rule.quorum, rule.approvers))
    return holds
