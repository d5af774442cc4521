"""A SCIM User as an account. It never gets a role or a password this way."""

import re
from typing import Any

import scim2_models
from django.conf import settings
from django.core.exceptions import ValidationError
from scim2_models import MutabilityException, UniquenessException

from reach_platform.accounts import models
from reach_platform.accounts.grants import Spellings, folded
from reach_platform.accounts.models import Department, DirectoryEntry, validate_zone
from reach_platform.gateway.config import mentions, users
from reach_platform.gateway.config.changes import Changes
from reach_platform.gateway.config.diff import columns_of
from reach_platform.scim.schemas import AS_SENT, EnterpriseUser, Person

_IDENTITY = ("username", "display_name", "first_name", "last_name", "email")


def resource_of(entry: DirectoryEntry) -> Any:
    assert entry.user
    resource = Person.model_validate(entry.resource)
    resource.id = f"u{entry.user_id}"
    if resource.active is not None:
        resource.active = entry.user.is_active  # an admin may have disabled them
    return resource


def plain(name: str) -> str:
    """As a grant can name it."""
    return " ".join(name.replace(":", "-").split())[:120]


def _identity(resource: Any) -> dict[str, str]:
    name, emails = resource.name or scim2_models.Name(), resource.emails or []
    email = max(emails, key=lambda one: (bool(one.primary), one.type == "work"), default=None)
    return {
        "username": re.sub(r"[^\w.@+-]", "_", resource.user_name.strip())[:150],
        "display_name": (resource.display_name or name.formatted or "")[:150],
        "first_name": (name.given_name or "")[:150],
        "last_name": (name.family_name or "")[:150],
        "email": str(email.value or "")[:254] if email else "",
    }


def _account_for(identity: dict[str, str]) -> models.User:
    """The one that a file, an admin or single sign-on made for this person, or else a new one."""
    others = models.User.objects.filter(directory_entry=None)
    named = others.filter(username__iexact=identity["username"]).order_by("is_placeholder").first()
    if named and not named.is_placeholder:
        return named
    by_email = (
        list(others.filter(email__iexact=identity["email"], is_active=True)[:2]) if identity["email"] else []
    )
    return by_email[0] if len(by_email) == 1 else named or models.User(password="!")


def _returning(username: str, external_id: str, changes: Changes) -> models.User | None:
    """Someone whom the directory had deleted. Another person of that name must get nothing of theirs."""
    deleted = DirectoryEntry.objects.filter(name="").select_related("user")
    entry = deleted.filter(external_id=external_id).first() if external_id else None
    if not (entry := entry or deleted.filter(user__username__iexact=username).first()):
        return None
    assert entry.user
    if external_id and entry.external_id not in ("", external_id):
        changes.watch(entry.user)
        entry.user.username = f"{username[:130]}.left-{entry.user_id}"
        entry.user.save()
        return None
    entry.delete()
    return entry.user


def _take_username(user: models.User, name: str, changes: Changes) -> None:
    holder = models.User.objects.filter(username__iexact=name).exclude(pk=user.pk).first()
    entry = holder and DirectoryEntry.objects.filter(user=holder).first()
    theirs = _identity(Person.model_validate(entry.resource))["username"] if entry and entry.name else name
    if holder and (holder.is_active or holder.sees_everything or folded(theirs) == folded(name)):
        raise UniquenessException(detail="Another account, or a grant for one, has this name in the gateway.")
    if holder:  # a leaver, whom the directory has renamed to free the name
        changes.watch(holder)
        holder.username = theirs
        holder.save()
    user.username = name


def _set_identity(user: models.User, was: dict[str, str], now: dict[str, str], changes: Changes) -> None:
    for column in _IDENTITY[1:]:
        if now[column] != was.get(column, ""):
            setattr(user, column, now[column])
    # A leaver keeps their name, and so does someone whom a rule or a file names.
    is_renamed = was and user.is_active and now["username"] not in (was["username"], user.username)
    if not user.username or (is_renamed and not mentions.is_mentioned(f"user:{user.username}")):
        _take_username(user, now["username"], changes)


def _manager(given: Any, user: models.User) -> models.User | None:
    """Entra gives our id. Okta gives whatever its admin has mapped."""
    if not (text := given and given.value):
        return None
    entries = (
        DirectoryEntry.objects.filter(user__isnull=False).exclude(user=user.pk or 0).select_related("user")
    )
    ways: list[dict[str, Any]] = [{"user": int(text[1:])}] if re.fullmatch(r"u\d{1,9}", text) else []
    ways += [{"external_id": text}, {"name": folded(text)}]
    return next((entry.user for way in ways for entry in entries.filter(**way)[:1]), None)


def _set_details(user: models.User, was: Any, now: Any) -> None:
    """Only what the directory has changed, so that what it never says can be set in the admin."""
    before, after = ((one and one[EnterpriseUser]) or EnterpriseUser() for one in (was, now))
    if after.department != before.department:
        name = Spellings.of_departments()(plain(after.department or ""))
        user.department = Department.objects.get_or_create(name=name)[0] if name else None
    if after.manager or before.manager:
        user.manager = _manager(after.manager, user)
    if now.timezone and now.timezone != (was and was.timezone):
        try:
            validate_zone(now.timezone)
            user.time_zone = now.timezone
        except ValidationError:
            pass  # a leaver must be disabled whatever else their record holds
    if (language := (now.preferred_language or "").lower()[:2]) and not user.language:
        user.language = next((code for code, _name in settings.LANGUAGES if code.startswith(language)), "")


def store(entry: DirectoryEntry, resource: Any, changes: Changes) -> None:
    earlier = Person.model_validate(entry.resource) if entry.pk else None
    was, now = _identity(earlier) if earlier else {}, _identity(resource)
    known = entry.user or _returning(now["username"], resource.external_id or "", changes)
    user = known or _account_for(now)
    before, was_active = columns_of(user) if user.pk else {}, bool(user.pk and user.is_active)
    says_active = resource.active if resource.active is not None else was_active or not entry.pk
    was_disabled_here = bool(user.pk) and not (known or was_active or user.is_placeholder)
    user.is_active, user.is_placeholder = says_active and not was_disabled_here, False
    if user.is_active and not was_active:  # bringing someone back must not bring their role back
        user.is_superuser = user.is_auditor = False
    if not user.sees_everything:
        _set_identity(user, was, now, changes)
    elif was and was != now and user.is_active:
        raise MutabilityException(
            detail="The name and email of an administrator or auditor are changed in the gateway."
        )
    _set_details(user, earlier, resource)
    if (after := columns_of(user)) != before:
        user.save()
        changes.add(user, before, after)
    if was_active and not user.is_active:
        users.end_access(user, changes)
    entry.user = user
    entry.resource = resource.model_dump(
        scim_ctx=None, exclude={"id", "meta", "password", "groups"}, **AS_SENT
    )


def remove(entry: DirectoryEntry, changes: Changes) -> None:
    assert entry.user
    users.disable(entry.user, changes)
    entry.name, entry.resource = "", {}  # its `external_id` tells whether a later namesake is the same person
    entry.save()
