"""A rule in words."""

from datetime import timedelta
from typing import Any

from django.db.models import Count
from django.utils import timezone
from django.utils.translation import gettext as _

from probes.models import Action
from reach_platform.admin.rules import conditions
from reach_platform.admin.rules.subjects import words_for
from reach_platform.gateway.models import Policy, RuleHit
from reach_platform.gateway.policy.schema import Rule

RECENT = timedelta(days=30)


def _condition(condition: conditions.Condition) -> str:
    value = words_for(condition.other) if condition.other else condition.values_in_words
    return str(
        conditions.OPERATORS[condition.operator] % {"subject": words_for(condition.subject), "value": value}
    )


def _outcome(rule: Rule) -> str:
    if rule.then != "approve":
        return _("is denied") if rule.then == "deny" else _("needs the requester's confirmation")
    count = rule.quorum or 1
    if rule.approvers:
        people = ", ".join(name.rpartition(":")[2] for name in rule.approvers)
        return _("needs %(count)d from %(people)s") % {"count": count, "people": people}
    return _("needs approval") if count == 1 else _("needs %d approvals") % count


def sentence_of(rule: Rule, titles: dict[str, str] | None = None) -> str:
    """`titles` are the actions' by name."""
    names = [(titles or {}).get(name) or name for name in rule.actions or ()]
    parts = {
        "call": _(" or ").join(f"“{name}”" for name in names) or _("Any call"),
        "outcome": _outcome(rule),
    }
    if (parsed := conditions.read(rule.when)) == []:
        return _("%(call)s always %(outcome)s.") % parts
    when = _(" and ").join(map(_condition, parsed)) if parsed else _("its condition holds")
    return _("%(call)s %(outcome)s if %(when)s.") % (parts | {"when": when})


def listed(policies: list[Policy]) -> list[dict[str, Any]]:
    """For `rule_list.html`: each rule with how often it has applied lately."""
    rules = [(policy, Rule.model_validate(entry)) for policy in policies for entry in policy.rules]
    titles = dict(
        Action.objects.filter(
            name__in={name for _policy, rule in rules for name in rule.actions or ()}
        ).values_list("name", "title")
    )
    hits = (
        RuleHit.objects.filter(at__gt=timezone.now() - RECENT)
        .values_list("policy", "rule", "watch")
        .annotate(Count("pk"))
    )
    counts = {(policy, rule, watch): count for policy, rule, watch, count in hits}
    return [
        {
            "policy": policy,
            "rule": rule,
            "sentence": sentence_of(rule, titles),
            "cel": conditions.read(rule.when) is None and rule.when,
            "count": counts.get((policy.slug, rule.id, rule.mode == "watch"), 0),
        }
        for policy, rule in rules
    ]
