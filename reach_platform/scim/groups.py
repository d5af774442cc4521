"""A SCIM Group as a group. Members who did not come from the directory are neither shown nor removed."""

import re
from typing import Any

from django.contrib.auth import models
from scim2_models import InvalidValueException, UniquenessException

from reach_platform.accounts.grants import Spellings
from reach_platform.accounts.models import DirectoryEntry, User
from reach_platform.gateway.config import groups, mentions, user_import
from reach_platform.gateway.config.changes import Changes
from reach_platform.scim.people import plain
from reach_platform.scim.schemas import AS_SENT, Group

_BATCH = 500
_Link: Any = User.groups.through


def _members(group: Any, only: set[int] | None) -> set[int]:
    links = _Link.objects.filter(group=group, user__directory_entry__isnull=False)
    return set((links if only is None else links.filter(user__in=only)).values_list("user", flat=True))


def resource_of(entry: DirectoryEntry, only: set[int] | None) -> Any:
    """With `only`, just those of its members."""
    people = [
        {"value": f"u{pk}", "$ref": f"Users/u{pk}", "type": "User"}
        for pk in sorted(_members(entry.group, only))
    ]
    members = [*people, *entry.resource.get("members", ())]
    return Group.model_validate(entry.resource | {"id": f"g{entry.group_id}", "members": members or None})


def _is_in_use(group: models.Group) -> bool:
    return groups.has_grants(group) or mentions.is_mentioned(f"group:{group.name}")


def _rename(group: models.Group, name: str, changes: Changes) -> None:
    """A grant goes by the name. So a group that one names keeps its name here, and none takes such a name."""
    other = models.Group.objects.filter(name=name).exclude(pk=group.pk).first()
    if _is_in_use(other) if other else name != group.name and mentions.is_mentioned(f"group:{name}"):
        raise UniquenessException(detail="A grant or a rule in the gateway uses this name for another group.")
    if not (other or _is_in_use(group)):
        changes.watch(group)
        group.name = name
        group.save()


def _group_for(name: str, changes: Changes) -> models.Group:
    """A manifest may have named it already."""
    group = models.Group.objects.filter(name=name).first() or models.Group(name=name)
    if group.pk and DirectoryEntry.objects.filter(group=group).exists():
        raise UniquenessException(
            detail="A group that was renamed keeps this name in the gateway, for its grants."
        )
    changes.watch(group)
    group.save()
    return group


def store(entry: DirectoryEntry, resource: Any, changes: Changes, only: set[int] | None) -> None:
    name = Spellings.of_groups()(plain(resource.display_name))
    if entry.group is None:
        entry.group = _group_for(name, changes)
    elif resource.display_name != entry.resource["displayName"]:
        _rename(entry.group, name, changes)
    ids = [member.value or "" for member in resource.members or ()]
    wanted = {int(text[1:]) for text in ids if re.fullmatch(r"u\d{1,9}", text)}
    nested = {text for text in ids if re.fullmatch(r"g\d{1,9}", text)}  # listed, but their people get nothing
    known = DirectoryEntry.objects.filter(user__in=wanted).count() if wanted else 0
    if len(set(ids)) != known + len(nested):
        raise InvalidValueException(detail="A member is not the id of a User or a Group here.")
    current = _members(entry.group, only)
    _set_members(entry.group, changes, joining=wanted - current, leaving=current - wanted)
    entry.resource = resource.model_dump(scim_ctx=None, exclude={"id", "meta", "members"}, **AS_SENT)
    entry.resource["members"] = [
        {"value": one, "$ref": f"Groups/{one}", "type": "Group"} for one in sorted(nested)
    ]


def _set_members(group: models.Group, changes: Changes, *, joining: set[int], leaving: set[int]) -> None:
    affected = sorted(joining | leaving)
    for start in range(0, len(affected), _BATCH):
        batch = affected[start : start + _BATCH]
        held: dict[int, set[str]] = {pk: set() for pk in batch}
        for pk, name in _Link.objects.filter(user__in=batch, group__department=None).values_list(
            "user", "group__name"
        ):
            held[pk].add(name)
        _Link.objects.filter(group=group, user__in=leaving.intersection(batch)).delete()
        _Link.objects.bulk_create(
            [_Link(group=group, user_id=pk) for pk in batch if pk in joining], ignore_conflicts=True
        )
        people = list(User.objects.filter(pk__in=batch))
        for user in people:
            now = held[user.pk] | {group.name} if user.pk in joining else held[user.pk] - {group.name}
            changes.add(user, {"groups": sorted(held[user.pk])}, {"groups": sorted(now)})
        user_import.write_history(people, edited=True)


def remove(entry: DirectoryEntry, changes: Changes) -> None:
    assert entry.group
    _set_members(entry.group, changes, joining=set(), leaving=_members(entry.group, None))
    entry.delete()
