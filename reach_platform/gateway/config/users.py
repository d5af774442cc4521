"""Adding and disabling people."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.utils import timezone

from audit.actors import Actor
from reach_platform.accounts import grants
from reach_platform.accounts.models import Department, User
from reach_platform.gateway.config.changes import Changes, changing


def add_user(
    username: str,
    *,
    password: str,
    actor: Actor,
    groups: Sequence[str] = (),
    department: str | None = None,
    head: bool = False,
    admin: bool = False,
    auditor: bool = False,
    **details: Any,
) -> User:
    """Raises ValidationError."""
    validate_password(password)
    try:
        spelt = grants.Spellings.of_groups()
        groups = [spelt(plain_name("group", name)) for name in groups]
        department = department and grants.Spellings.of_departments()(plain_name("department", department))
    except ValueError as error:
        raise ValidationError(str(error)) from None
    user = User(username=username, **details)
    user.set_password(password)  # slow, so before the transaction
    with changing(actor) as changes:
        if named := User.objects.filter(username=username, is_placeholder=True).first():
            user.pk, user._state.adding = named.pk, False
        changes.watch(user)
        user.is_superuser, user.is_auditor = admin, auditor
        user.department = Department.objects.get_or_create(name=department)[0] if department else None
        user.full_clean()
        user.save()
        user.groups.add(*(Group.objects.get_or_create(name=name)[0] for name in groups))
        if head and user.department:
            changes.watch(user.department)
            user.department.head = user
            user.department.save()
    return user


def find_person(name: str) -> User | None:
    """By username, or else by an email address that only one person has."""
    found = (
        User.objects.filter(username=name)[:1]
        or User.objects.filter(Q(username__iexact=name) | Q(email__iexact=name))[:2]
    )
    return found[0] if name and len(found) == 1 else None


def plain_name(form: str, text: str) -> str:
    return grants.parse_principal(f"{form}:{text.removeprefix(f'{form}:')}").partition(":")[2]


def disable_user(user: User, *, actor: Actor) -> None:
    with changing(actor) as changes:
        changes.watch(user)
        user.is_active = False
        user.save()
        end_access(user, changes)


def end_access(user: User, changes: Changes) -> None:
    """For good: enabling the person again brings back neither keys nor sessions."""
    for key in user.keys.filter(revoked_at=None):
        changes.watch(key)
        key.revoked_at = timezone.now()
        key.save()
    user.sessions.filter(expires_at__gt=timezone.now()).update(expires_at=timezone.now())
    User.objects.filter(pk=user.pk).update(signed_out_at=timezone.now())
