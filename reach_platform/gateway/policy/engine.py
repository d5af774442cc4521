"""The one decision on a call's risk. Policies only tighten, and a rule that cannot be evaluated denies."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

from probes import expressions
from probes.expressions import ExpressionError
from probes.models import Action, Level
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import totals
from reach_platform.gateway.policy.approvers import ApprovalReason
from reach_platform.gateway.policy.context import PolicyContext, expand_names, with_unknowns
from reach_platform.gateway.policy.schema import PolicyEntry, Rule


@dataclass
class PolicyDecision:
    denial: Problem | None = None
    rule_holds: list[ApprovalReason] = field(default_factory=list)  # from rules and time windows
    level_hold: ApprovalReason | None = None  # from the action's auth level
    open_rules: list[Rule] = field(default_factory=list)  # those that depend on an unknown variable

    @property
    def holds(self) -> list[ApprovalReason]:
        return [*self.rule_holds, self.level_hold] if self.level_hold else self.rule_holds

    @property
    def outcome(self) -> Literal["allow", "confirm", "approve", "deny"]:
        if self.denial or not self.holds:
            return "deny" if self.denial else "allow"
        return "confirm" if all(hold.confirm for hold in self.holds) else "approve"


def evaluate(context: PolicyContext, policies: list[PolicyEntry]) -> PolicyDecision:
    """Pure: it reads no database and no clock."""
    decision = PolicyDecision()
    for policy in policies:
        if "ip" not in context.unknown and not policy.trusts(context.ip):
            message = f"{context.ip or 'This address'} is outside the trusted networks."
            return _denied(message, reason="untrusted_network")
        decision.rule_holds += _window_holds(policy, context)
        for rule in (rule for rule in policy.rules if rule.covers(context.action["name"])):
            try:
                total = _total(policy, rule, context)
                applies = _holds(rule.when, context, total)
            except ExpressionError as error:
                if not context.unknown:
                    return _denied(
                        f"The rule {rule.id} cannot be evaluated for this call: {error}.", rule=rule.id
                    )
                decision.open_rules.append(rule)
                continue
            if applies and rule.then == "deny":
                return _denied(
                    f"The rule {rule.id} forbids this. {rule.description or ''}".strip(), rule=rule.id
                )
            if applies:
                why = f"rule {rule.id}: {rule.description or rule.when}"
                why += "" if total is None else f" (the total is {total})"
                decision.rule_holds.append(
                    ApprovalReason(why, rule.then == "confirm", rule.quorum, rule.approvers)
                )
    if context.auth_level > Level.IMMEDIATE and not _skips_its_level(context):
        decision.level_hold = ApprovalReason(
            f"auth level {context.auth_level}", confirm=context.auth_level == Level.CONFIRM
        )
    return decision


def _denied(message: str, **details: str) -> PolicyDecision:
    return PolicyDecision(
        Problem(Code.POLICY_DENIED, f"{message} Tell the user; do not try to get round it.", details)
    )


def _window_holds(policy: PolicyEntry, context: PolicyContext) -> list[ApprovalReason]:
    return [
        ApprovalReason(f"sensitive time window {window.start}–{window.end} ({policy.timezone})")
        for window in policy.sensitive_windows
        if window.concerns(context.action["name"], context.action["effect"])
        and window.covers(context.now.astimezone(ZoneInfo(policy.timezone)))
    ]


def _total(policy: PolicyEntry, rule: Rule, context: PolicyContext) -> Decimal | None:
    if rule.total is None or "total" in context.unknown:
        return None
    _, amount = totals.share(rule.total, context)
    return amount + context.totals[totals.name_of(policy, rule)]


def _holds(condition: str, context: PolicyContext, total: Decimal | None = None) -> bool:
    variables = context.variables() | ({} if total is None else {"total": total})
    return expressions.holds(with_unknowns(expand_names(condition), context.unknown), variables)


def _skips_its_level(context: PolicyContext) -> bool:
    try:
        return bool(context.auto_when) and _holds(context.auto_when, context)
    except ExpressionError:
        return False


def may_hold(policies: list[PolicyEntry], action: Action) -> bool:
    """Whether some call to this action could wait for people."""
    windows = (window for policy in policies for window in policy.sensitive_windows)
    rules = (rule for policy in policies for rule in policy.rules)
    return (
        action.level > Level.IMMEDIATE
        or any(window.concerns(action.name, action.effect) for window in windows)
        or any(rule.then != "deny" and rule.covers(action.name) for rule in rules)
    )


def entry_of(policy: Policy) -> dict[str, Any]:
    keys = {name: getattr(policy, name) for name in PolicyEntry.model_fields if name != "id"}
    return {"id": policy.slug} | {name: value for name, value in keys.items() if value not in (None, "", [])}


def stored_policies() -> list[PolicyEntry]:
    return [PolicyEntry.model_validate(entry_of(policy)) for policy in Policy.objects.filter(is_active=True)]


@lru_cache(maxsize=2)
def policies_at(revision: int) -> list[PolicyEntry]:
    """Every change to a policy makes a new revision, so no call reads them twice."""
    return stored_policies()
