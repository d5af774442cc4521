"""What a door asks for."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from audit.actors import Actor
from reach_platform.accounts.models import Session, User
from reach_platform.gateway import tracing
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call, PlanStep
from reach_platform.gateway.policy.context import PolicyContext

LONGEST = {"reason": 4000, "utterance": 16000, "idempotency_key": 255}


@dataclass(frozen=True)
class Undo:
    original: Call
    restores: bool  # from recorded rows or content, as opposed to a declared `undo`
    sensitive: list[str]
    labels: list[str]  # of the read that its parameters came from
    sees_changes: bool  # whether a later change to the data would be noticed
    asked_by: User | None = None


@dataclass(frozen=True)
class InPlan:
    """What a request has from the plan of which it is a step, or of which it puts a step back."""

    step: PlanStep
    rolls_back: bool = False
    fault: Problem | None = None  # a link or a bound has failed
    # These three are for a step that is checked ahead of its turn.
    unknown: tuple[str, ...] = ()  # parameters that have no value yet
    earlier: tuple[PolicyContext, ...] = ()  # the steps that will be made before it
    changed: frozenset[str] = frozenset()  # the records that those write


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
    is_patient: bool = False  # it comes from a program that pages, and so waits a while for room in a rate
    parent_span: str = ""
    sampled: bool = True
    # It stores no call, and sends nothing but the reads of its facts. A "step" leaves no event if it passes.
    dry_run: bool | Literal["facts", "step"] = False
    in_plan: InPlan | None = None
    stored: Call | None = None  # the call that has waited, and is now checked again
    edited: bool = False  # an approver has just changed that call's parameters

    @classmethod
    def of_stored(cls, call: Call, *, edited: bool = False) -> "CallRequest":
        undo = None
        if call.undoes:  # its stored reasons say whether it can see later changes
            undo = Undo(call.undoes, call.restores, call.sensitive, [], True, call.asked_by)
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

    @classmethod
    def of_step(cls, in_plan: InPlan, **changed: Any) -> "CallRequest":
        step, plan = in_plan.step, in_plan.step.plan
        fields: dict[str, Any] = {
            "session": Session(id=step.session_id, client_ip=step.client_ip),
            "action": step.action.name,
            "params": step.params,
            "reason": plan.reason,
            "utterance": plan.utterance,
            "metadata": plan.metadata,
            "trace_id": plan.trace_id,
            "parent_span": tracing.span_id_of(plan.id),
            "remembered": () if in_plan.rolls_back else tuple((step.context or {}).get("remembered", ())),
            "undo": step.undoes
            and Undo(step.undoes, sensitive=step.sensitive, asked_by=plan.asked_by, **step.undo_kind),
        }
        return cls(**fields | changed, fresh=True, in_plan=in_plan)

    @property
    def unknown(self) -> tuple[str, ...]:
        return self.in_plan.unknown if self.in_plan else ()

    @property
    def was_admitted(self) -> bool:
        """It was asked for earlier, by itself or in a plan, and its turn has come."""
        return bool(self.stored or (self.in_plan and self.in_plan.step.plan.round))

    @property
    def asked_by(self) -> User | None:
        """A signed-in person, in place of the agent."""
        return self.undo.asked_by if self.undo else None

    @property
    def is_from_agent(self) -> bool:
        """Just now, and not from a worker, a probe, a person or a plan. Those outlive the agent's session."""
        return not (self.stored or self.outer or self.asked_by or self.in_plan)

    @property
    def actor(self) -> str:
        if self.stored:
            return "worker"
        return Actor.person(self.asked_by).label if self.asked_by else f"agent:{self.session.agent.slug}"
