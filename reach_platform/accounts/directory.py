"""Finding a person by name, and their address on a channel."""

import unicodedata
from collections.abc import Iterable

from django.db.models import Q, TextField, Value
from django.db.models.functions import Cast, Concat

from reach_platform.accounts import grants
from reach_platform.accounts.models import User


def people_named(typed: str, among: Iterable[str]) -> list[User]:
    """A username settles it. Otherwise everyone with that full name, or else that given name."""
    name = " ".join(unicodedata.normalize("NFKC", typed).replace("\0", "").split())
    users, groups = grants.existing(list(among))
    people = User.objects.filter(Q(pk__in=users) | Q(groups__in=groups), is_active=True).distinct()
    people = people.annotate(
        western=Concat("first_name", Value(" "), "last_name"), eastern=Concat("last_name", "first_name")
    ).select_related("department")
    full = Q(display_name__iexact=name) | Q(western__iexact=name) | Q(eastern__iexact=name.replace(" ", ""))
    given = Q(first_name__iexact=name) | Q(display_name__istartswith=f"{name} ")
    for test in (Q(username=name), Q(username__iexact=name) | full, given) if name else ():
        if found := list(people.filter(test)[:10]):
            return list[User](found)
    return []


def address_of(user: User, channel: str) -> str:
    """Feishu also delivers by email address."""
    return str(user.addresses.get(channel) or (user.email if channel in ("email", "feishu") else ""))


def people_with_chat_id(channel: str, ids: Iterable[str]) -> list[User]:
    wanted = set(filter(None, ids))
    holding = Q(*(("listed__contains", f'"{one}"') for one in wanted), Q(pk__in=[]), _connector=Q.OR)
    found = User.objects.alias(listed=Cast("addresses", TextField())).filter(holding, is_active=True)
    return [user for user in found if user.addresses.get(channel) in wanted]


def with_reports(user: User) -> list[str]:
    """Their username, and those of everyone below them. People who have left count, since their records stay."""
    found, level = {user.pk: user.username}, [user.pk]
    while level:
        below = User.objects.filter(manager__in=level).order_by("pk").values_list("pk", "username")
        new = {pk: name for pk, name in below if pk not in found}
        found, level = found | new, list(new)
    return list(found.values())
