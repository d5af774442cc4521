"""Who is making a change, for history rows written from the admin, the CLI and workers alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import models
from django.dispatch import receiver
from simple_history.models import HistoricalRecords
from simple_history.signals import pre_create_historical_record


@dataclass(frozen=True)
class Actor:
    label: str
    user: Any = None

    @classmethod
    def person(cls, user: Any) -> "Actor":
        return cls(f"user:{user.get_username()}", user)


SYSTEM = Actor("system")
_current: ContextVar[Actor] = ContextVar("actor", default=SYSTEM)


@contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    token = _current.set(actor)
    try:
        yield
    finally:
        _current.reset(token)


def history_columns() -> dict[str, Any]:
    """For history rows that are written in bulk, which sends no signal."""
    actor = _current.get()
    return {"history_actor": actor.label, "history_user_id": actor.user and actor.user.pk}


class Attributed(models.Model):
    history_actor = models.CharField("changed by", max_length=200, default="")

    class Meta:
        abstract = True


def history(**options: Any) -> Any:
    return HistoricalRecords(bases=[Attributed], **options)


@receiver(pre_create_historical_record)
def _attribute(history_instance: Any, **_: Any) -> None:
    actor = _current.get()
    history_instance.history_actor = actor.label
    if actor.user is not None and hasattr(type(history_instance), "history_user_id"):
        history_instance.history_user_id = actor.user.pk
