"""The user's own words, which the program that hosts the model passes on, and starting a conversation afresh."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from reach_platform.accounts.models import Session
from reach_platform.gateway.policy import session_history

MOST_EXPECTED = 1000


def add_turn(
    session: Session, words: str = "", expects: Sequence[str] | None = None, *, relayed: bool = False
) -> None:
    """The log gets no words, since nothing says yet which of them are sensitive."""
    if words or expects is not None:
        with transaction.atomic():
            session_history.hear(session.pk, words, expects, relayed=relayed)
            body = {"length": len(words), "expects": expects, "relayed": relayed}
            _record(session, Kind.SESSION_TURN, body, actor=f"agent:{session.agent.slug}")


def start_task(session: Session, utterance: str, expects: Sequence[str] | None = None) -> dict[str, Any]:
    """For a model that has no host to do it."""
    if session_history.UNTRUSTED in session_history.labels_of(session):
        return {
            "counted": False,
            "message": "This session has read untrusted text, so relayed words no longer count.",
        }
    add_turn(session, utterance, expects, relayed=True)
    return {"counted": True}


def start_afresh(session: Session, *, actor: Actor) -> None:
    """Its person says that the model no longer has what it read."""
    with transaction.atomic():
        session_history.forget(session.conversation)
        _record(session, Kind.SESSION_CLEARED, {}, actor=actor.label)


def _record(session: Session, kind: Kind, body: dict[str, Any], *, actor: str) -> None:
    record(
        kind,
        {"session": str(session.pk)} | body,
        actor=actor,
        agent=session.agent.slug,
        user=session.user.username,
    )
