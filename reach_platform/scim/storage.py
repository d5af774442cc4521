"""Finding and storing SCIM resources. Only those that the directory has sent are resources."""

import json
import re
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone
from scim2_models import (
    InvalidValueException,
    Meta,
    NotFoundException,
    Resource,
    ResourceType,
    ResponseParameters,
    ScimFilter,
    SearchRequest,
    UniquenessException,
)
from scim2_server.storage import ScimStorage, SearchPage

from reach_platform.accounts.grants import folded
from reach_platform.accounts.models import DirectoryEntry
from reach_platform.gateway.config.changes import Changes
from reach_platform.scim import groups, people
from reach_platform.scim.schemas import Group, Person

_EQUALS = re.compile(
    r'(userName|displayName|externalId|id) eq ("(?:[^"\\]|\\.)*")(?: and (?!.* or ).*)?', re.I
)
_LONGEST_NAME = 512


def _entries(kind: str) -> QuerySet[DirectoryEntry]:
    return (
        DirectoryEntry.objects.filter(user__isnull=kind != "User")
        .exclude(name="")
        .select_related("user", "group")
        .order_by("pk")
    )


def _with_id(text: str) -> Q:
    found = re.fullmatch(r"([ug])(\d{1,9})", text)
    return Q(**{"user" if found[1] == "u" else "group": int(found[2])}) if found else Q(pk__in=[])


def _candidates(kind: str, condition: str) -> QuerySet[DirectoryEntry]:
    """By an index, for the filters that directories send. The filter itself then decides."""
    if not (found := _EQUALS.fullmatch(condition)):
        return _entries(kind)
    value = json.loads(found[2])
    ways = {"id": _with_id(value), "externalid": Q(external_id=value)}
    ways["username" if kind == "User" else "displayname"] = Q(name=folded(value))
    return _entries(kind).filter(ways.get(found[1].lower(), Q()))


def _leaves_out_members(asked: Any) -> bool:
    return bool(asked) and "members" in [str(name).lower() for name in asked.excluded_attributes or ()]


class Storage(ScimStorage):
    def __init__(self, changes: Changes | None, *, only_members: set[int] | None) -> None:
        self._changes: Any = changes  # None for a read
        self._only_members = only_members

    def _resource(self, entry: DirectoryEntry, *, with_members: bool = True) -> Resource[Any]:
        resource: Any
        if entry.user:
            resource = people.resource_of(entry)
        else:
            resource = groups.resource_of(entry, self._only_members if with_members else set())
        kind = "User" if entry.user else "Group"
        resource.meta = Meta(resource_type=kind, created=entry.created_at, last_modified=entry.updated_at)
        return resource

    def _entry(self, resource_type: ResourceType, resource_id: str) -> DirectoryEntry:
        if entry := _entries(str(resource_type.name)).filter(_with_id(resource_id)).first():
            return entry
        raise NotFoundException(detail=f"There is no {resource_type.name} with this id.")

    def get(
        self,
        resource_type: ResourceType,
        resource_id: str,
        *,
        response_parameters: ResponseParameters[Any] | None = None,
    ) -> Resource[Any]:
        entry = self._entry(resource_type, resource_id)
        return self._resource(entry, with_members=not _leaves_out_members(response_parameters))

    def search(
        self, resource_types: list[ResourceType], search_request: SearchRequest[Any], *, position: Any = None
    ) -> SearchPage:
        condition, found = search_request.filter, list[int]()
        for kind in (str(one.name) for one in resource_types):
            if condition is None:
                found += _entries(kind).values_list("pk", flat=True)
                continue
            model: Any = Person if kind == "User" else Group
            test = condition if condition.models else ScimFilter[model](str(condition))
            by_members = "members" in condition.lower()
            candidates = _candidates(kind, str(condition.ast))
            found += [
                one.pk for one in candidates if test.match(self._resource(one, with_members=by_members))
            ]
        start, count = max(search_request.start_index or 1, 1) - 1, search_request.count
        page = found[start : start + (200 if count is None else max(count, 0))]
        entries = DirectoryEntry.objects.select_related("user", "group").in_bulk(page)
        with_members = not _leaves_out_members(search_request)
        return SearchPage(len(found), [self._resource(entries[pk], with_members=with_members) for pk in page])

    def create(self, resource_type: ResourceType, resource: Resource[Any]) -> Resource[Any]:
        return self._store(DirectoryEntry(), str(resource_type.name), resource)

    def update(
        self, resource_type: ResourceType, resource: Resource[Any], *, expected_version: str | None = None
    ) -> Resource[Any]:
        return self._store(self._entry(resource_type, str(resource.id)), str(resource_type.name), resource)

    def _store(self, entry: DirectoryEntry, kind: str, resource: Any) -> Resource[Any]:
        attribute, name = (
            ("userName", resource.user_name) if kind == "User" else ("displayName", resource.display_name)
        )
        name, external_id = folded(name or ""), resource.external_id or ""
        if not name or max(len(name), len(external_id)) > _LONGEST_NAME:
            raise InvalidValueException(
                detail=f"{attribute} needs 1 to 512 characters, and externalId at most 512."
            )
        if _entries(kind).filter(name=name).exclude(pk=entry.pk).exists():
            raise UniquenessException(detail=f"Another {kind} has this {attribute}.")
        if kind == "User":
            people.store(entry, resource, self._changes)
        else:
            groups.store(entry, resource, self._changes, self._only_members)
        entry.name, entry.external_id, entry.updated_at = name, external_id, timezone.now()
        entry.save()
        return self._resource(entry)

    def delete(
        self, resource_type: ResourceType, resource_id: str, *, expected_version: str | None = None
    ) -> None:
        """The account or the group stays, since the records name it."""
        entry = self._entry(resource_type, resource_id)
        (people.remove if entry.user else groups.remove)(entry, self._changes)
