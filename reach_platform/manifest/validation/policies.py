"""Validating a policy, from a file or the admin's form, against the actions that it names."""

from typing import Any

from django.db.models import QuerySet

from probes.models import Action, Probe
from probes.schema import SchemaError, did_you_mean
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.engine import entry_of
from reach_platform.gateway.policy.schema import OwnedPolicyEntry, PolicyEntry, Rule
from reach_platform.gateway.policy.validation import validate_expression
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors, errors_under, located


def draft_policy(raw: Any) -> Draft[Policy]:
    with errors_under():
        entry = OwnedPolicyEntry.model_validate(raw)
        keys = entry.model_dump(by_alias=True, exclude_unset=True, exclude={"owners"})
        for key in keys.keys() & {"suspend_after", "suspend_for"} if entry.owners else ():
            raise SchemaError("applies to the whole company, so a policy with `owners` cannot set it", key)
        for place, rule in enumerate(entry.rules if entry.owners else ()):
            if (
                rule.escalate and rule.approvers
            ):  # those people could then stand in for the same ones elsewhere
                message = "in a policy with `owners`, a rule has `approvers` or `escalate`, but not both"
                raise SchemaError(message, "rules", place, "escalate")
    policy = Policy(slug=keys.pop("id"), **keys)
    policy.drafted_owners = entry.owners
    return Draft(policy, {"owners": entry.owners})


def _defined() -> QuerySet[Action]:
    return teams.in_view(Action.objects.exclude(probe__state=Probe.State.RETIRED)).select_related("probe")


def _dropped(action: Action) -> bool:
    """From its manifest, perhaps by renaming, after which a rule on it would guard nothing."""
    return not action.is_active and (action.applied or {}).get("is_active") is False


def _actions(names: list[str] | None, owners: list[str], *path: str | int) -> list[Action]:
    found = {
        action.name: action for action in _defined().filter(name__in=names or ()) if not _dropped(action)
    }
    for place, name in enumerate(names or ()):
        if name not in found:
            hint = did_you_mean(name, _defined().filter(is_active=True).values_list("name", flat=True))
            raise SchemaError(f"there is no action '{name}'.{hint}", *path, "actions", place)
        if owners and set(owners).isdisjoint(teams.owners_of(found[name])):
            raise SchemaError(
                f"this policy's owners do not own '{name}', so it would not bind it", *path, "actions", place
            )
    return list(found.values())


def _validate_rule(rule: Rule, owners: list[str]) -> None:
    actions = _actions(rule.actions, owners)
    with located("when"):
        validate_expression(rule.when, actions, more={"total": 1.0} if rule.total else None)
    if rule.total:
        with located("total", "sum"):
            validate_expression(rule.total.sum, actions, gives="number")
        with located("total", "by"):
            validate_expression(rule.total.by, actions, gives="anything")


def validate_policy(policy: Policy) -> None:
    """Against the actions as they are stored. Raises Faults."""
    entry, owners = PolicyEntry.model_validate(entry_of(policy)), teams.owners_of(policy)
    for place, window in enumerate(entry.sensitive_windows):
        with errors_under("sensitive_windows", place):
            _actions(window.actions, owners)
    for place, rule in enumerate(entry.rules):
        with errors_under("rules", place):
            if rule.id in [other.id for other in entry.rules[:place]]:
                raise SchemaError("another rule has this id", "id")
            _validate_rule(rule, owners)


def policy_faults() -> list[str]:
    """Warnings about those made or edited in the admin, which no file can be refused for."""
    found = []
    for policy in teams.in_view(Policy.objects.filter(is_active=True)):
        try:
            validate_policy(policy)
        except SchemaErrors as error:
            found.append(f"The policy {policy} no longer fits the actions: {error.faults[0].message}")
    return found
