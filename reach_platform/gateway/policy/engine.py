"""The one decision on a call's risk. Policies only tighten, and a rule that cannot be evaluated denies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

from probes.expressions import ExpressionError
from probes.models import Action, Level, Probe
from reach_platform.accounts import grants
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import totals
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.reasons import Cause, Reason
from reach_platform.gateway.policy.rule_match import AUTO_WHEN, RuleMatch
from reach_platform.gateway.policy.schema import PolicyEntry, Rule, TeamPolicy


@dataclass(frozen=True)
class Decision:
    """A denial, or the reasons why people must agree first. With neither, the call may run."""

    denial: Problem | None = None
    reasons: tuple[Reason, ...] = ()
    matches: tuple[RuleMatch, ...] = ()
    open_rules: tuple[Rule, ...] = ()  # those that depend on an unknown variable
    open_auto_when: bool = False

    def __add__(self, later: "Decision") -> "Decision":
        """Each part can only tighten. The first denial stands."""
        denial = self.denial or later.denial
        return Decision(
            denial,
            () if denial else self.reasons + later.reasons,
            self.matches + later.matches,
            self.open_rules + later.open_rules,
            self.open_auto_when or later.open_auto_when,
        )

    @property
    def outcome(self) -> Literal["allow", "confirm", "approve", "deny"]:
        if self.denial:
            return "deny"
        if not self.reasons:
            return "allow"
        return "confirm" if all(reason.confirm for reason in self.reasons) else "approve"

    @property
    def reasons_beside_level(self) -> tuple[Reason, ...]:
        return tuple(reason for reason in self.reasons if reason.cause != Cause.LEVEL)

    @property
    def is_undecided(self) -> bool:
        """Whether a value that is not known could change the outcome."""
        level_matters = (
            self.open_auto_when and replace(self, reasons=self.reasons_beside_level).outcome != self.outcome
        )
        return not self.denial and bool(self.open_rules or level_matters)

    @property
    def deciding_rule(self) -> str | None:
        rules = (match for match in self.matches if not match.watch and match.rule != AUTO_WHEN)
        return next((match.rule for match in rules if match.then == self.outcome), None)


def decide(context: PolicyContext, policies: list[PolicyEntry]) -> Decision:
    """Pure: it reads no database and no clock. Calls, dry runs, edits, replay and policy tests all ask it."""
    decision = Decision(reasons=tuple(_own_reasons(context)))
    for policy in (policy for policy in policies if policy.binds(context.action["name"])):
        if "ip" not in context.unknown and not policy.trusts(context.ip):
            message = f"{context.ip or 'This address'} is outside the trusted networks."
            decision += Decision(_denial(message, reason="untrusted_network"))
        if windows := _window_reasons(policy, context):
            decision += Decision(reasons=windows)
        for rule in policy.rules:
            is_asked = rule.covers(context.action["name"]) and (rule.mode == "watch" or not decision.denial)
            if is_asked and (by_rule := _by_rule(policy, rule, context)):
                decision += by_rule
    if context.auth_level > Level.IMMEDIATE and not decision.denial:
        decision += _by_level(context)
    return decision


def _own_reasons(context: PolicyContext) -> Iterator[Reason]:
    """Those that need no rule."""
    is_write = context.action["effect"] == Action.Effect.WRITE
    if context.unchecked_undo_by:
        why = "later changes cannot be seen, so this undo would overwrite them"
        yield Reason(Cause.UNCHECKED_UNDO, why=why, confirm=True, approvers=[context.unchecked_undo_by])
    if context.rewound_by:
        why = "others may have fetched what this undo takes back"
        yield Reason(Cause.REWIND, why=why, confirm=True, approvers=[context.rewound_by])
    if is_write and context.again:
        yield Reason(Cause.AGAIN, why="it is meant to be done a second time", confirm=True)
    if is_write and context.remembered:
        yield Reason(
            Cause.REMEMBERED, why=f"remembered values: {', '.join(context.remembered)}", confirm=True
        )
    if context.unsourced:
        why = f"values from neither the user nor a trusted result: {', '.join(context.unsourced)}"
        yield Reason(Cause.UNSOURCED, why=why, confirm=True)
    if context.is_unexpected:
        yield Reason(Cause.UNEXPECTED, why="the user's request does not need this write", confirm=True)
    if context.follows_unknown:
        yield Reason(Cause.UNKNOWN_WRITE, why="an earlier write to the same data has an unknown outcome")


def _by_rule(policy: PolicyEntry, rule: Rule, context: PolicyContext) -> Decision | None:
    if context.restores and rule.total:
        return None  # putting a write back adds nothing to a total
    if rule.total and totals.name_of(rule) in context.unknown_totals:
        context = replace(context, unknown=(*context.unknown, "total"))
    then, total, fault, watch = rule.then, None, "", rule.mode == "watch"
    try:
        total = _total(rule, context)
        if not _is_true(rule.when, context, total):
            return None
    except ExpressionError as error:
        if context.lacks_input_of(*rule.expressions):
            return None if watch else Decision(open_rules=(rule,))
        then, fault = "deny", str(error)
    uses_facts = any(reads(text, "facts") for text in rule.expressions)
    if context.restores and uses_facts and then == "deny":
        then = "approve"  # the rule asks whether the write could be made now, so a person judges its undo
    matches = (RuleMatch(policy.id, rule.id, rule.when, then, rule.description or "", watch, total, fault),)
    if watch:
        return Decision(matches=matches)
    if then == "deny":
        return Decision(
            _denial(_why_denied(rule, fault, uses_facts=uses_facts), rule=rule.id), matches=matches
        )
    why = f"rule {rule.id}: {rule.description or rule.when}"
    why += "" if total is None or uses_facts else f" (the total is {total})"
    escalate = rule.escalate.model_dump() if rule.escalate else None
    reason = Reason(Cause.RULE, rule.id, why, then == "confirm", rule.quorum, rule.approvers, escalate)
    return Decision(reasons=(reason,), matches=matches)


def _why_denied(rule: Rule, fault: str, *, uses_facts: bool) -> str:
    if not fault:
        return f"The rule {rule.id} forbids this. {rule.description or ''}".strip()
    # CEL's message can quote a value, and no fact may reach the agent.
    cause = f". {rule.description or ''}".rstrip() if uses_facts else f": {fault}."
    return f"The rule {rule.id} cannot be evaluated for this call{cause}"


def _by_level(context: PolicyContext) -> Decision:
    level, confirm = context.auth_level, context.auth_level == Level.CONFIRM
    held = Decision(reasons=(Reason(Cause.LEVEL, str(level), f"auth level {level}", confirm),))
    if not context.auto_when:
        return held
    fault = ""
    try:
        if _is_true(context.auto_when, context):
            return Decision(matches=(RuleMatch("", AUTO_WHEN, context.auto_when, "allow"),))
    except ExpressionError as error:
        if context.lacks_input_of(context.auto_when):
            return replace(held, open_auto_when=True)
        fault = str(error)
    then = "confirm" if confirm else "approve"
    return replace(held, matches=(RuleMatch("", AUTO_WHEN, context.auto_when, then, error=fault),))


def _denial(message: str, **details: str) -> Problem:
    return Problem(Code.POLICY_DENIED, f"{message} Tell the user; do not try to get round it.", details)


def _window_reasons(policy: PolicyEntry, context: PolicyContext) -> tuple[Reason, ...]:
    spans = [
        f"{window.start}–{window.end} ({policy.timezone})"
        for window in policy.sensitive_windows
        if window.concerns(context.action["name"], context.action["effect"])
        and window.covers(context.now.astimezone(ZoneInfo(policy.timezone)))
    ]
    return tuple(Reason(Cause.TIME_WINDOW, span, f"sensitive time window {span}") for span in spans)


def _total(rule: Rule, context: PolicyContext) -> Decimal | None:
    if rule.total is None or "total" in context.unknown:
        return None
    _, amount = totals.share(rule.total, context)
    return amount + context.totals[totals.name_of(rule)]


def _is_true(condition: str, context: PolicyContext, total: Decimal | None = None) -> bool:
    outcome = context.value_of(condition, **{} if total is None else {"total": total})
    if not isinstance(outcome, bool):
        raise ExpressionError("it is neither true nor false")
    return outcome


def _expressions(policies: list[PolicyEntry], action: Action) -> list[str]:
    rules = (rule for policy in policies for rule in policy.rules if rule.covers(action.name))
    return [action.auto_when, *(text for rule in rules for text in rule.expressions)]


def reads_session(policies: list[PolicyEntry], action: Action) -> bool:
    return any(reads(text, "session") for text in _expressions(policies, action))


def sources_read(policies: list[PolicyEntry], action: Action) -> list[str]:
    """The parameters whose sources some rule asks for."""
    texts = [text for text in _expressions(policies, action) if reads(text, "sources")]
    return [
        name
        for name in action.parameters["properties"]
        if any(reads(text, f"sources.{name}") for text in texts)
    ]


def may_hold(policies: list[PolicyEntry], action: Action) -> bool:
    """Whether some call to this action could wait for people."""
    windows = (window for policy in policies for window in policy.sensitive_windows)
    rules = (rule for policy in policies for rule in policy.rules)
    return (
        action.level > Level.IMMEDIATE
        or bool(action.needs_source)
        or any(window.concerns(action.name, action.effect) for window in windows)
        or any(rule.then != "deny" and rule.mode != "watch" and rule.covers(action.name) for rule in rules)
    )


def entry_of(policy: Policy) -> dict[str, Any]:
    keys = {name: getattr(policy, name) for name in PolicyEntry.model_fields if name != "id"}
    return {"id": policy.slug} | {name: value for name, value in keys.items() if value not in (None, "", [])}


def _as_applied(policies: list[Policy]) -> list[PolicyEntry]:
    entries = [PolicyEntry.model_validate(entry_of(policy)) for policy in policies]
    stored = grants.principals_by_row(Policy, "own")
    owners = [stored.get(policy.pk, set(policy.drafted_owners)) for policy in policies]
    if not any(owners):
        return entries
    of_probes = grants.principals_by_row(Probe, "own")
    actions = list(Action.objects.filter(probe__in=of_probes).values_list("probe", "name", "effect"))
    return [
        TeamPolicy.of(entry, {name: effect for probe, name, effect in actions if team & of_probes[probe]})
        if team
        else entry
        for entry, team in zip(entries, owners, strict=True)
    ]


def stored_policies() -> list[PolicyEntry]:
    return _as_applied(list(Policy.objects.filter(is_active=True)))


def policies_with(draft: Policy) -> list[PolicyEntry]:
    """The stored ones, with `draft` in place of the one of its name, or beside them."""
    others = [policy for policy in stored_policies() if policy.id != draft.slug]
    return sorted([*others, *_as_applied([draft])], key=lambda policy: policy.id)
