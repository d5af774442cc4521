"""The one decision on a call's risk. Policies only tighten, and a rule that cannot be evaluated denies."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

from probes.expressions import ExpressionError
from probes.models import Action, Level
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import totals
from reach_platform.gateway.policy.approvers import ApprovalReason
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.rule_match import AUTO_WHEN, RuleMatch
from reach_platform.gateway.policy.schema import PolicyEntry, Rule

UNKNOWN_WRITE = ApprovalReason("an earlier write to the same data has an unknown outcome")


@dataclass
class PolicyDecision:
    denial: Problem | None = None
    rule_holds: list[ApprovalReason] = field(default_factory=list)  # from rules and time windows
    level_hold: ApprovalReason | None = None  # from the action's auth level
    matches: list[RuleMatch] = field(default_factory=list)
    open_rules: list[Rule] = field(default_factory=list)  # those that depend on an unknown variable
    open_auto_when: bool = False

    @property
    def holds(self) -> list[ApprovalReason]:
        return [*self.rule_holds, self.level_hold] if self.level_hold else self.rule_holds

    @property
    def outcome(self) -> Literal["allow", "confirm", "approve", "deny"]:
        if self.denial or not self.holds:
            return "deny" if self.denial else "allow"
        return "confirm" if all(hold.confirm for hold in self.holds) else "approve"

    @property
    def is_undecided(self) -> bool:
        """Whether a value that is not known could change the outcome."""
        level_matters = self.open_auto_when and replace(self, level_hold=None).outcome != self.outcome
        return not self.denial and bool(self.open_rules or level_matters)

    @property
    def deciding_rule(self) -> str | None:
        rules = (match for match in self.matches if not match.watch and match.rule != AUTO_WHEN)
        return next((match.rule for match in rules if match.then == self.outcome), None)


def evaluate(context: PolicyContext, policies: list[PolicyEntry]) -> PolicyDecision:
    """Pure: it reads no database and no clock."""
    decision = PolicyDecision()
    for policy in policies:
        if not (decision.denial or "ip" in context.unknown or policy.trusts(context.ip)):
            message = f"{context.ip or 'This address'} is outside the trusted networks."
            decision.denial = _denial(message, reason="untrusted_network")
        decision.rule_holds += _window_holds(policy, context)
        for rule in policy.rules:
            if rule.covers(context.action["name"]) and (rule.mode == "watch" or not decision.denial):
                _apply_rule(decision, policy, rule, context)
    if decision.denial:
        decision.rule_holds = []
        return decision
    if context.follows_unknown:
        decision.rule_holds.append(UNKNOWN_WRITE)
    if context.auth_level > Level.IMMEDIATE:
        _apply_level(decision, context)
    return decision


def _apply_rule(decision: PolicyDecision, policy: PolicyEntry, rule: Rule, context: PolicyContext) -> None:
    if context.restores and rule.total:
        return  # putting a write back adds nothing to a total
    if rule.total and totals.name_of(rule) in context.unknown_totals:
        context = replace(context, unknown=(*context.unknown, "total"))
    then, total, fault, watch = rule.then, None, "", rule.mode == "watch"
    try:
        total = _total(rule, context)
        if not _holds(rule.when, context, total):
            return
    except ExpressionError as error:
        if context.lacks_input_of(*rule.expressions):
            decision.open_rules += [] if watch else [rule]
            return
        then, fault = "deny", str(error)
    uses_facts = any(reads(text, "facts") for text in rule.expressions)
    if context.restores and uses_facts and then == "deny":
        then = "approve"  # the rule asks whether the write could be made now, so a person judges its undo
    decision.matches.append(
        RuleMatch(policy.id, rule.id, rule.when, then, rule.description or "", watch, total, fault)
    )
    if watch:
        return
    if fault and then == "deny":  # CEL's message can quote a value, and no fact may reach the agent
        cause = f". {rule.description or ''}".rstrip() if uses_facts else f": {fault}."
        decision.denial = _denial(
            f"The rule {rule.id} cannot be evaluated for this call{cause}", rule=rule.id
        )
    elif then == "deny":
        decision.denial = _denial(
            f"The rule {rule.id} forbids this. {rule.description or ''}".strip(), rule=rule.id
        )
    else:
        why = f"rule {rule.id}: {rule.description or rule.when}"
        why += "" if total is None or uses_facts else f" (the total is {total})"
        escalate = rule.escalate.model_dump() if rule.escalate else None
        decision.rule_holds.append(
            ApprovalReason(why, then == "confirm", rule.quorum, rule.approvers, escalate)
        )


def _apply_level(decision: PolicyDecision, context: PolicyContext) -> None:
    skips, fault, confirm = False, "", context.auth_level == Level.CONFIRM
    if context.auto_when:
        try:
            skips = _holds(context.auto_when, context)
        except ExpressionError as error:
            fault, decision.open_auto_when = str(error), context.lacks_input_of(context.auto_when)
        if not decision.open_auto_when:
            then = "allow" if skips else "confirm" if confirm else "approve"
            decision.matches.append(RuleMatch("", AUTO_WHEN, context.auto_when, then, error=fault))
    if not skips:
        decision.level_hold = ApprovalReason(f"auth level {context.auth_level}", confirm=confirm)


def _denial(message: str, **details: str) -> Problem:
    return Problem(Code.POLICY_DENIED, f"{message} Tell the user; do not try to get round it.", details)


def _window_holds(policy: PolicyEntry, context: PolicyContext) -> list[ApprovalReason]:
    return [
        ApprovalReason(f"sensitive time window {window.start}–{window.end} ({policy.timezone})")
        for window in policy.sensitive_windows
        if window.concerns(context.action["name"], context.action["effect"])
        and window.covers(context.now.astimezone(ZoneInfo(policy.timezone)))
    ]


def _total(rule: Rule, context: PolicyContext) -> Decimal | None:
    if rule.total is None or "total" in context.unknown:
        return None
    _, amount = totals.share(rule.total, context)
    return amount + context.totals[totals.name_of(rule)]


def _holds(condition: str, context: PolicyContext, total: Decimal | None = None) -> bool:
    outcome = context.value_of(condition, **{} if total is None else {"total": total})
    if not isinstance(outcome, bool):
        raise ExpressionError("it is neither true nor false")
    return outcome


def reads_session(policies: list[PolicyEntry], action: Action) -> bool:
    rules = (rule for policy in policies for rule in policy.rules if rule.covers(action.name))
    texts = [action.auto_when, *(text for rule in rules for text in rule.expressions)]
    return any(reads(text, "session") for text in texts)


def may_hold(policies: list[PolicyEntry], action: Action) -> bool:
    """Whether some call to this action could wait for people."""
    windows = (window for policy in policies for window in policy.sensitive_windows)
    rules = (rule for policy in policies for rule in policy.rules)
    return (
        action.level > Level.IMMEDIATE
        or any(window.concerns(action.name, action.effect) for window in windows)
        or any(rule.then != "deny" and rule.mode != "watch" and rule.covers(action.name) for rule in rules)
    )


def entry_of(policy: Policy) -> dict[str, Any]:
    keys = {name: getattr(policy, name) for name in PolicyEntry.model_fields if name != "id"}
    return {"id": policy.slug} | {name: value for name, value in keys.items() if value not in (None, "", [])}


def stored_policies() -> list[PolicyEntry]:
    return [PolicyEntry.model_validate(entry_of(policy)) for policy in Policy.objects.filter(is_active=True)]


def policies_with(draft: Policy) -> list[PolicyEntry]:
    """The stored ones, with `draft` in place of the one of its name, or beside them."""
    others = [policy for policy in stored_policies() if policy.id != draft.slug]
    return sorted([*others, PolicyEntry.model_validate(entry_of(draft))], key=lambda policy: policy.id)


@lru_cache(maxsize=2)
def policies_at(revision: int) -> list[PolicyEntry]:
    """Every change to a policy makes a new revision, so no call reads them twice."""
    return stored_policies()
