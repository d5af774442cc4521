"""Validating a policy, from a file or the admin's form, against the actions that it names."""

from typing import Any

from django.db.models import QuerySet

from probes.models import Action, Probe
from probes.schema import ShapeError, near_miss
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy.context import vet
from reach_platform.gateway.policy.engine import entry_of
from reach_platform.gateway.policy.schema import PolicyEntry, Rule
from reach_platform.manifest.validation.drafts import Draft, Faults, located, under


def draft_policy(raw: Any) -> Draft[Policy]:
    with under():
        keys = PolicyEntry.model_validate(raw).model_dump(by_alias=True, exclude_unset=True)
    return Draft(Policy(slug=keys.pop("id"), **keys), {})


def _defined() -> QuerySet[Action]:
    return Action.objects.exclude(probe__state=Probe.State.RETIRED).select_related("probe")


def _dropped(action: Action) -> bool:
    """From its manifest, perhaps by renaming, after which a rule on it would guard nothing."""
    return not action.is_active and (action.applied or {}).get("is_active") is False


def _actions(names: list[str] | None, *path: str | int) -> list[Action]:
    found = {
        action.name: action for action in _defined().filter(name__in=names or ()) if not _dropped(action)
    }
    for place, name in enumerate(names or ()):
        if name not in found:
            hint = near_miss(name, _defined().filter(is_active=True).values_list("name", flat=True))
            raise ShapeError(f"there is no action '{name}'.{hint}", *path, "actions", place)
    return list(found.values())


def _vet_rule(rule: Rule) -> None:
    actions = _actions(rule.actions)
    with located("when"):
        vet(rule.when, actions, with_total=rule.total is not None)
    if rule.total:
        with located("total", "sum"):
            vet(rule.total.sum, actions, gives="number")
        with located("total", "by"):
            vet(rule.total.by, actions, gives="anything")


def vet_policy(policy: Policy) -> None:
    """Against the actions as they are stored. Raises Faults."""
    entry = PolicyEntry.model_validate(entry_of(policy))
    for place, window in enumerate(entry.sensitive_windows):
        with under("sensitive_windows", place):
            _actions(window.actions)
    for place, rule in enumerate(entry.rules):
        with under("rules", place):
            if rule.id in [other.id for other in entry.rules[:place]]:
                raise ShapeError("another rule has this id", "id")
            _vet_rule(rule)


def stale_policies() -> list[str]:
    """Warnings about those made or edited in the admin, which no file can be refused for."""
    found = []
    for policy in Policy.objects.filter(is_active=True):
        try:
            vet_policy(policy)
        except Faults as error:
            found.append(f"The policy {policy} no longer fits the actions: {error.faults[0].message}")
    return found
