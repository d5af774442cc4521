"""Adding, finding and disabling people, and resetting their second factor."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.actors import Actor
from reach_platform.accounts import grants, mfa
from reach_platform.accounts.models import Department, OAuthToken, User
from reach_platform.gateway.config import guesses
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
    """By username in any case, or else by email address. None where the name could mean two people."""
    people, wanted = User.objects.filter(is_placeholder=False), grants.folded(name)
    if not wanted:
        return None
    if exact := people.filter(username=name).first():
        return exact
    for column in ("username", "email"):
        # Folded here, since SQLite ignores case only in ASCII.
        alike = [pk for pk, text in people.values_list("pk", column) if grants.folded(text) == wanted]
        if alike:
            found = people.filter(pk__in=alike, is_active=True)[:2] or people.filter(pk__in=alike)[:2]
            return found[0] if len(found) == 1 else None
    return None


def plain_name(form: str, text: str) -> str:
    return grants.parse_principal(f"{form}:{text.removeprefix(f'{form}:')}").partition(":")[2]


def require_another_admin(user: User) -> None:
    """Raises ValidationError, if nobody could configure the gateway without this person."""
    if list(User.objects.filter(is_superuser=True, is_active=True)[:2]) == [user]:
        raise ValidationError(_("This is the only administrator. Make someone else one first."))


def reset_second_factor(user: User, *, actor: Actor, keep_keys: bool = False) -> None:
    """Their keys and connections may be on the device that was lost."""
    with changing(actor) as changes:
        if not keep_keys:
            _end_keys(user, changes)
        guesses.lift_lock(user)
        mfa.reset(user, actor=actor)


def disable_user(user: User, *, actor: Actor) -> None:
    """Raises ValidationError."""
    with changing(actor) as changes:
        require_another_admin(user)
        disable(user, changes)


def disable(user: User, changes: Changes) -> None:
    user.refresh_from_db()
    changes.watch(user)
    user.is_active = False
    user.save()
    end_access(user, changes)


def end_access(user: User, changes: Changes) -> None:
    """For good: enabling the person again brings back neither keys nor sessions."""
    _end_keys(user, changes)
    User.objects.filter(pk=user.pk).update(signed_out_at=timezone.now())


def _end_keys(user: User, changes: Changes) -> None:
    for key in user.keys.filter(revoked_at=None):
        changes.watch(key)
        key.revoked_at = timezone.now()
        key.save()
    user.sessions.filter(expires_at__gt=timezone.now()).update(expires_at=timezone.now())
    # A code that has not been exchanged yet would become a new connection.
    for code in OAuthToken.objects.filter(kind=OAuthToken.Kind.CODE, is_used=False):
        if code.request["user"] == user.pk:
            code.delete()
