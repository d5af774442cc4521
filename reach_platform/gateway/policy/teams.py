"""Who owns what, and what the things of two teams may do together.

A team is a name in `owners`. Two things are of one team when those lists share a name.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from django.db.models import Model, QuerySet

from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models import Policy

OWNED = (Probe, Agent, Policy)
M = TypeVar("M", bound=Model)
_viewer: ContextVar[Any] = ContextVar("viewer", default=None)


def owners_of(row: Probe | Action | Agent | Policy) -> list[str]:
    owned = row.probe if isinstance(row, Action) else row
    return grants.principals(owned, "own") if owned.pk else owned.drafted_owners


def are_apart(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """What has no owners is the company's, and works with everything."""
    return bool(ours and theirs) and set(ours).isdisjoint(theirs)


def probes_closed_to(agent: Agent) -> list[Probe]:
    """Those that it lists, but that belong to another team and do not name it in `agents`."""
    if not (ours := owners_of(agent)):
        return []
    owners = grants.principals_by_row(Probe, "own")
    listed = agent.probes.only("slug", "shared_with")
    return [p for p in listed if are_apart(ours, owners.get(p.pk, ())) and agent.slug not in p.shared_with]


def owned_by(user: User, model: Any) -> list[int]:
    return list(model.objects.filter(grants.held_by(user, model, "own")).values_list("pk", flat=True))


def all_teams(*, but: Model | None = None) -> set[str]:
    """The names that own something, leaving that row aside."""
    return {
        name
        for model in OWNED
        for pk, names in grants.principals_by_row(model, "own").items()
        if not (isinstance(but, model) and but.pk == pk)
        for name in names
    }


def teams_of(user: User) -> list[str]:
    """Groups first."""
    own = all_teams().intersection(grants.names_of(user))
    return sorted(own, key=lambda name: (not name.startswith("group:"), name))


def is_owner(user: User) -> bool:
    return any(owned_by(user, model) for model in OWNED)


def manages(user: User, row: Probe | Action | Agent | Policy | None) -> bool:
    return user.is_superuser or bool(row and set(owners_of(row)).intersection(grants.names_of(user)))


def own_rows(rows: QuerySet[M], user: User) -> QuerySet[M]:
    """Of probes, agents or policies, or of rows that have a `probe`."""
    if rows.model in OWNED:
        return rows.filter(pk__in=owned_by(user, rows.model))
    return rows.filter(probe__in=owned_by(user, Probe))


@contextmanager
def seen_by(user: User | None) -> Iterator[None]:
    token = _viewer.set(user if user and not user.sees_everything else None)
    try:
        yield
    finally:
        _viewer.reset(token)


def in_view(rows: QuerySet[M]) -> QuerySet[M]:
    """What a hint, a picker or an error may name to the person whose page this is. A command sees everything."""
    return own_rows(rows, user) if (user := _viewer.get()) else rows
