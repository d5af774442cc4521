"""What one stored piece of configuration needs of the others."""

from collections.abc import Iterable, Iterator

from django.db.models import Q, QuerySet

from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.engine import stored_policies
from reach_platform.gateway.policy.expression_text import names_quoted_in
from reach_platform.gateway.shaping.hidden_fields import masked_for_everyone
from reach_platform.manifest.validation.drafts import (
    SchemaErrors,
    errors_under,
    validate_notifier,
)
from reach_platform.manifest.validation.policies import policy_faults
from reach_platform.manifest.validation.references import validate_references


def live_actions() -> QuerySet[Action]:
    return teams.in_view(
        Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE)
    ).prefetch_related("probe")


def faults(probes: Iterable[int]) -> list[str]:
    """Of these probes' actions, and of everything that refers to an action or a probe by name."""
    referring = Q(snapshot__isnull=False) | Q(facts__isnull=False) | Q(undo__isnull=False) | ~Q(notify_via="")
    actions = live_actions().filter(Q(probe__in=probes) | referring)
    return [fault for action in actions for fault in action_faults(action)] + policy_faults()


def action_faults(action: Action) -> list[str]:
    try:
        with errors_under():
            action.probe.kind.validate_action(action.defined, action.parameters)
            action.probe.kind.validate_masks(action.defined, masked_for_everyone(action))
            validate_references(action, {})
            validate_notifier(action, {})
    except (SchemaErrors, SchemaError) as error:
        [fault, *_] = getattr(error, "faults", [error])
        return [
            f"The action {action} cannot run. {'.'.join(map(str, fault.path)) or 'Its probe'}: {fault.message}"
        ]
    return []


def mentions_of(principal: str) -> Iterator[str]:
    """What names this user, group or department as text, and so would not follow a renaming."""
    form, _, name = principal.partition(":")
    variable = {"user": "user", "group": "groups", "department": "department"}[form]

    def names_it(expression: str) -> bool:
        return variable in expression and name in names_quoted_in(expression)

    for policy in stored_policies():
        for rule in policy.rules:
            if principal in (*(rule.approvers or ()), *(rule.escalate.to if rule.escalate else ())) or any(
                map(names_it, rule.expressions)
            ):
                yield f"the rule {rule.id} of the policy {policy.id}"
    for action in live_actions().exclude(auto_when=""):
        if names_it(action.auto_when):
            yield f"auto_when of the action {action}"
    escalating: list[Action | Probe] = [
        *live_actions().filter(escalate__isnull=False),
        *Probe.objects.filter(escalate__isnull=False),
    ]
    yield from (f"escalate of {row}" for row in escalating if principal in row.escalate["to"])
    for probe in Probe.objects.filter(type="message").exclude(state=Probe.State.RETIRED):
        if principal in probe.config.get("recipients", ()):
            yield f"recipients of the probe {probe}"
