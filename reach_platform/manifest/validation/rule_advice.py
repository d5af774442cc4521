"""Rules that are valid, but do not do what they seem to."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from django.utils.translation import gettext as _

from probes.cel.syntax import Node
from probes.models import Action
from reach_platform.accounts import grants
from reach_platform.gateway.policy.approvers import approvers_source, requirements_for
from reach_platform.gateway.policy.expression_text import reads, tree_of
from reach_platform.gateway.policy.reasons import Cause, Reason
from reach_platform.gateway.policy.schema import Fact, PolicyEntry, Rule
from reach_platform.gateway.policy.validation import never_equal, unguarded_params
from reach_platform.manifest.validation.dependencies import live_actions


def policy_warnings(policy: PolicyEntry) -> Iterator[str]:
    for rule in policy.rules:
        yield from rule_warnings(rule)


def rule_warnings(rule: Rule) -> Iterator[str]:
    named = list(live_actions().filter(name__in=rule.actions or ()))
    optional = {
        name for action in named for text in rule.expressions for name in unguarded_params(text, action)
    }
    for name in sorted(optional):
        yield _(
            "The rule %(rule)s reads %(name)s, which is optional, so it denies every call that leaves it out. "
            "Test it first with has(%(name)s)."
        ) % {"rule": rule.id, "name": name}
    for name, ours, theirs in never_equal(rule.when, named):
        yield _(
            "The rule %(rule)s compares %(name)s, a %(ours)s, with a %(theirs)s. Those are never equal, "
            "so write the condition again."
        ) % {"rule": rule.id, "name": name, "ours": ours, "theirs": theirs}
    yield from _whole_division(_("The rule %s") % rule.id, rule.expressions)
    if rule.then == "approve":
        yield from _too_few_approvers(rule, named if rule.actions else list(live_actions()))


def action_warnings(action: Action) -> Iterator[str]:
    yield from _whole_division(f"{action}: auto_when", [action.auto_when] if action.auto_when else [])
    for name, fact in (action.facts or {}).items():
        yield from _whole_division(f"{action}: facts.{name}", Fact.model_validate(fact).expressions)


def _whole_division(where: str, expressions: list[str]) -> Iterator[str]:
    """Standard CEL drops the rest there, so its author may expect that."""
    if any(not reads(text, "facts") and _divides_whole_numbers(tree_of(text)) for text in expressions):
        yield _(
            "%(where)s divides whole numbers, and 7 / 2 is 3.5. "
            "Write int(7 / 2) to drop the rest, or 7 / 2.0 to keep it."
        ) % {"where": where}


def _divides_whole_numbers(node: Node) -> bool:
    if node.kind == "int" and node.children[0].kind == "_/_":
        return any(map(_divides_whole_numbers, node.children[0].children))
    if node.kind == "_/_":
        return not any(
            part.kind == "double" or isinstance(part.value, float | Decimal) for part in node.walk()
        )
    return any(map(_divides_whole_numbers, node.children))


def _too_few_approvers(rule: Rule, actions: list[Action]) -> Iterator[str]:
    """Who a manager or a department's head is depends on who asks, so those are not counted."""
    escalate = rule.escalate.model_dump() if rule.escalate else None
    reason = Reason(Cause.RULE, quorum=rule.quorum, approvers=rule.approvers, escalate=escalate)
    # One action stands for all that have the same approvers.
    distinct = {(approvers_source(one), one.setting("quorum")): one for one in reversed(actions)}
    for action in actions[:1] if rule.approvers is not None else distinct.values():
        [need] = requirements_for(action, None, [reason], waited=timedelta.max).needs
        if grants.RELATIVE_APPROVERS.keys() & set(need.label.split(", ")):
            continue
        if (able := need.people(barring=[]).count()) < need.quorum:
            yield _(
                "The rule %(rule)s needs %(quorum)d from %(people)s for %(action)s, but only %(able)d can approve. "
                "Until there are enough, the calls that it holds are denied."
            ) % {
                "rule": rule.id,
                "quorum": need.quorum,
                "people": need.label,
                "action": action.name,
                "able": able,
            }
