"""Grants and keys that nobody has used for a while."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, Key, Session
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import teams

IDLE = timedelta(days=30)


@dataclass(frozen=True)
class Grant:
    row: Probe | Action
    principal: str


def unused_grants() -> list[Grant]:
    """Those under `allow` that are older than that, and whose people have made no call since."""
    since, found = timezone.now() - IDLE, []
    live: dict[Any, QuerySet[Any]] = {
        Probe: Probe.objects.filter(state=Probe.State.ACTIVE),
        Action: Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE),
    }
    for model, rows in live.items():
        name = model._meta.model_name
        # Each has an index with this time.
        recent = Q(updated_at__gt=since) if model is Probe else Q(created_at__gt=since)
        for relation, holder, caller in (
            (model.user_grants, "user", "user"),
            (model.group_grants, "group", "user__groups"),
        ):
            table = relation.field.model
            given = table.objects.filter(
                permission__codename=f"call_{name}", content_object__in=teams.in_view(rows)
            )
            old = given.exclude(pk__in=table.history.filter(history_date__gt=since).values("id"))
            # One at a time, since a grant in use is then known by its first call.
            for grant in old.select_related("content_object", holder):
                who = getattr(grant, holder)
                if not Call.objects.filter(recent, **{name: grant.content_object_id, caller: who}).exists():
                    found.append(Grant(grant.content_object, grants.label(who)))
    return found


def unused_keys() -> QuerySet[Key]:
    now = timezone.now()
    used = Session.objects.filter(key=OuterRef("pk"), used_at__gt=now - IDLE)
    old = Key.objects.filter(
        created_at__lt=now - IDLE, revoked_at=None, agent__in=teams.in_view(Agent.objects.all())
    )
    return old.exclude(expires_at__lte=now).exclude(Exists(used)).select_related("agent", "user")
