"""What a door asks for."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from audit.actors import Actor
from reach_platform.accounts.models import Session, User
from reach_platform.gateway.models import Call, UndoBatch

LONGEST = {"reason": 4000, "utterance": 16000, "idempotency_key": 255}


@dataclass(frozen=True)
class Undo:
    original: Call
    restores: bool  # from recorded rows or content, as opposed to a declared `undo`
    sensitive: list[str]
    labels: list[str]  # of the read that its parameters came from
    sees_changes: bool  # whether a later change to the data would be noticed
    asked_by: User | None = None
    batch: UndoBatch | None = None


@dataclass(frozen=True)
class CallRequest:
    session: Session
    action: str
    params: dict[str, Any]
    reason: str = ""
    utterance: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    depth: int = 1
    fresh: bool = False  # not from the cache
    again: bool = False  # a second write like an earlier one is meant
    remembered: tuple[str, ...] = ()  # parameters that were filled in from memory
    outer: Call | None = None  # the call whose probe is making this one
    undo: Undo | None = None
    waits: bool = True  # for a worker, for a while, before answering that the call is under way
    via_mcp: bool = False
    parent_span: str = ""
    sampled: bool = True
    dry_run: bool | Literal["facts"] = False  # it stores no call, and sends nothing but the reads of "facts"
    stored: Call | None = None  # the call that has waited, and is now checked again
    edited: bool = False  # an approver has just changed that call's parameters

    @classmethod
    def of_stored(cls, call: Call, *, edited: bool = False) -> "CallRequest":
        undo = None
        if call.undoes:  # its stored reasons say whether it can see later changes
            undo = Undo(call.undoes, call.restores, call.sensitive, [], True, call.asked_by, call.batch)
        return cls(
            Session(id=call.session_id, client_ip=call.client_ip),  # the checks read the rest of it
            call.action_name,
            call.params,
            utterance=call.utterance,
            trace_id=call.trace_id,
            depth=call.depth,
            remembered=tuple(call.remembered),
            undo=undo,
            stored=call,
            edited=edited,
        )

    @property
    def asked_by(self) -> User | None:
        """A signed-in person, in place of the agent."""
        return self.undo.asked_by if self.undo else None

    @property
    def needs_live_session(self) -> bool:
        """A call that has waited outlives its session. So do the calls nested in it, and a person's undo."""
        return not (self.stored or self.outer or self.asked_by)

    @property
    def actor(self) -> str:
        if self.stored:
            return "worker"
        return Actor.person(self.asked_by).label if self.asked_by else f"agent:{self.session.agent.slug}"
