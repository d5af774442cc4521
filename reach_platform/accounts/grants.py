"""Reading and writing guardian's grants as `user:NAME`, `group:NAME` and `department:NAME`.

guardian's own `has_perm` is not used: it passes superusers and costs several queries.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any

from django.contrib.auth.models import Group, Permission
from django.contrib.contenttypes.models import ContentType
from django.db.models import Q, QuerySet
from pydantic import AfterValidator

from probes.models import Action, Probe
from probes.schema import OneOrMore, did_you_mean
from reach_platform.accounts.models import DEPARTMENT_PREFIX, Agent, Department, User

DEPARTMENT_HEAD, MANAGER = "department-head", "manager"
# Approvers who depend on the requester, and the column of a probe or an action that lists each.
RELATIVE_APPROVERS = {DEPARTMENT_HEAD: "department_head_approves", MANAGER: "manager_approves"}
_FORMS = ("user", "group", "department")
Guarded = Any  # an agent, a probe, an action or a policy


def parse_principal(text: str) -> str:
    form, colon, name = (part.strip() for part in text.replace("：", ":").partition(":"))
    if not colon or not name or form.lower() not in _FORMS:
        hint = did_you_mean(form, _FORMS) if colon else f" Did you mean 'group:{form}'?"
        raise ValueError(f"expected user:NAME, group:NAME or department:NAME.{hint}")
    if len(name) > 120 or re.search(r"[:\x00-\x1f]", name):
        raise ValueError("a name has at most 120 characters, and no colon")
    return f"{form.lower()}:{name}"


def parse_approver(text: str) -> str:
    if (spelt := text.strip().lower().replace("_", "-").replace(" ", "-")) in RELATIVE_APPROVERS:
        return spelt
    if ":" not in text and (hint := did_you_mean(text, RELATIVE_APPROVERS)):
        raise ValueError(f"this is not a kind of approver.{hint}")
    return parse_principal(text)


def relative_approvers(source: Probe | Action) -> list[str]:
    return [name for name, column in RELATIVE_APPROVERS.items() if getattr(source, column)]


Principals = Annotated[list[Annotated[str, AfterValidator(parse_principal)]], OneOrMore]
Approvers = Annotated[list[Annotated[str, AfterValidator(parse_approver)]], OneOrMore]


def label(holder: User | Group) -> str:
    if isinstance(holder, User):
        return f"user:{holder.username}"
    return holder.name if holder.name.startswith(DEPARTMENT_PREFIX) else f"group:{holder.name}"


def resolve(principal: str) -> User | Group:
    """Creates what is missing, so that a manifest can be applied before its people are added."""
    form, _, name = principal.partition(":")
    if form == "user":
        waiting = {"is_active": False, "is_placeholder": True, "password": "!"}
        return User.objects.get_or_create(username=name, defaults=waiting)[0]
    if form == "department":
        return Department.objects.get_or_create(name=name)[0].group
    return Group.objects.get_or_create(name=name)[0]


def _codename(target: Guarded | type[Guarded], verb: str) -> str:
    return f"{verb}_{target._meta.model_name}"


def holders(target: Guarded, verb: str) -> tuple[list[User], list[Group]]:
    matching = Q(permission__codename=_codename(target, verb))
    return (
        [grant.user for grant in target.user_grants.filter(matching).select_related("user")],
        [grant.group for grant in target.group_grants.filter(matching).select_related("group")],
    )


def principals(target: Guarded, verb: str) -> list[str]:
    users, groups = holders(target, verb)
    return sorted([*map(label, users), *map(label, groups)])


def principals_by_row(model: type[Guarded], verb: str) -> dict[int, set[str]]:
    """As `principals`, for every row that has any."""
    found: dict[int, set[str]] = {}
    for table, holder in ((model.user_grants, "user"), (model.group_grants, "group")):
        given = table.field.model.objects.filter(permission__codename=_codename(model, verb))
        for grant in given.select_related(holder):
            found.setdefault(grant.content_object_id, set()).add(label(getattr(grant, holder)))
    return found


def existing(named: Iterable[str]) -> tuple[list[int], list[int]]:
    """The ids of the users and of the groups that these principals name."""
    users = User.objects.filter(
        username__in=[p.removeprefix("user:") for p in named if p.startswith("user:")]
    )
    groups = Group.objects.filter(
        name__in=[p.removeprefix("group:") for p in named if p.startswith(_FORMS[1:]) and ":" in p]
    )
    return sorted(users.values_list("pk", flat=True)), sorted(groups.values_list("pk", flat=True))


def set_principals(target: Guarded, verb: str, wanted: Iterable[str]) -> None:
    current = set(principals(target, verb))
    for principal in sorted(current ^ set(wanted)):
        permission = Permission.objects.get(
            content_type=ContentType.objects.get_for_model(target), codename=_codename(target, verb)
        )
        holder = resolve(principal)
        rows: Any = target.user_grants if isinstance(holder, User) else target.group_grants
        grant = {"permission": permission, "user" if isinstance(holder, User) else "group": holder}
        if principal in current:
            rows.filter(**grant).delete()
        else:
            rows.create(**grant)


def held_by(user: User, model: type[Guarded], verb: str, *, on: str = "pk") -> Q:
    """A condition for a query whose `on` column points at a `model`."""
    matching = Q(permission__codename=_codename(model, verb))
    by_user, by_group = (getattr(model, name).field.model.objects for name in ("user_grants", "group_grants"))
    held = (by_user.filter(matching, user=user), by_group.filter(matching, group__user=user))
    return Q(*((f"{on}__in", rows.values("content_object")) for rows in held), _connector=Q.OR)


def acts_for(agent: Agent, user: User) -> bool:
    return Agent.objects.filter(held_by(user, Agent, "use"), pk=agent.pk).exists()


def names_of(user: User) -> list[str]:
    """Every principal that a grant can name them by."""
    return [label(user), *map(label, user.groups.all())]


def group_names(principals: Iterable[str]) -> list[str]:
    return [name.removeprefix("group:") for name in principals if name.startswith("group:")]


def folded(name: str) -> str:
    """Equal for names that differ only in case, width, spacing or how an accent is written."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Spellings:
    """Gives look-alike names the spelling that is stored, or else the one that came first."""

    def __init__(self, stored: Iterable[str]) -> None:
        self._stored = set(stored)
        self._by_fold = {folded(name): name for name in sorted(self._stored, reverse=True)}
        self.new: list[str] = []

    @classmethod
    def of_groups(cls) -> "Spellings":
        return cls(Group.objects.filter(department__isnull=True).values_list("name", flat=True))

    @classmethod
    def of_departments(cls) -> "Spellings":
        return cls(Department.objects.values_list("name", flat=True))

    def __call__(self, name: str) -> str:
        if name in self._stored:
            return name
        if folded(name) not in self._by_fold:
            self.new.append(self._by_fold.setdefault(folded(name), unicodedata.normalize("NFKC", name)))
        return self._by_fold[folded(name)]


def callers(action: Action) -> list[str]:
    return principals(action if action.own_allow else action.probe, "call")


def agents_for(user: User) -> QuerySet[Agent]:
    return Agent.objects.filter(held_by(user, Agent, "use"), is_active=True)
