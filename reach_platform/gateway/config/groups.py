"""Merging two groups that were meant to be one."""

from django.contrib.auth.models import Group

from audit.actors import Actor
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.models import Policy

_GRANTS: list[tuple[type[grants.Guarded], str]] = [
    (Agent, "use"),
    *((model, "own") for model in (Probe, Agent, Policy)),
    *((model, verb) for model in (Probe, Action) for verb in ("call", "approve")),
]


def look_alikes(group: Group) -> list[Group]:
    others = Group.objects.filter(department__isnull=True).exclude(pk=group.pk)
    return [other for other in others if grants.folded(other.name) == grants.folded(group.name)]


def has_grants(group: Group) -> bool:
    return any(
        model.objects.filter(group_grants__group=group).exists()
        for model in {model for model, _verb in _GRANTS}
    )


def merge(group: Group, *, into: Group, actor: Actor) -> None:
    """Its members and grants go to `into`. Then it is removed, so that nobody picks it again."""
    old, new = grants.label(group), grants.label(into)
    with changing(actor) as changes:
        for user in group.user_set.all():
            changes.watch(user)
            user.groups.add(into)
            user.groups.remove(group)
        for model, verb in _GRANTS:
            for row in model.objects.filter(group_grants__group=group).distinct():
                if old in (named := grants.principals(row, verb)):
                    changes.watch(row)
                    row.save()  # for its history
                    grants.set_principals(row, verb, {*named, new} - {old})
        changes.add(into, {"merged": None}, {"merged": group.name})
        group.delete()
