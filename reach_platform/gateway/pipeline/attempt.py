"""One attempt at a request. When a claim fails, the next attempt starts with what this one has learnt."""

from copy import copy
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from audit.append import Claim, Entry
from probes.outbound import Outcome
from reach_platform.gateway import plan_state
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.fingerprints import fingerprint, likeness
from reach_platform.gateway.limits import capacity, rate_limits
from reach_platform.gateway.models import Call, Status, Turn
from reach_platform.gateway.outbound import snapshots
from reach_platform.gateway.pipeline import repeats, turns
from reach_platform.gateway.state import still_in


@dataclass
class Progress:
    """All that lasts from one attempt to the next. Nothing else in the pipeline is changed in place but the call."""

    call_id: UUID = field(default_factory=uuid4)
    reads: dict[str, Outcome] = field(default_factory=dict)  # by `read_key`, so that none is made twice
    not_twins: set[UUID] = field(default_factory=set)  # calls that look like this one, but cannot answer it
    unknown_writes: dict[str, list[UUID]] = field(default_factory=dict)  # by the turn that they still hold
    cached: Call | None = None  # an earlier read that has the answer
    refusal: Problem | None = None  # a quota had no room
    waited: float = 0  # seconds, for room in a quota


@dataclass(frozen=True)
class Attempt:
    call: Call  # not stored yet, unless it has waited
    claims: tuple[Claim, ...]  # of every commit
    user_limit: Entry
    progress: Progress
    outer: Call | None

    @classmethod
    def of(cls, found: Assessment, progress: Progress) -> "Attempt":
        request, action = found.request, found.action
        claims: tuple[Claim, ...] = found.config.claims(request.session if request.is_from_agent else None)
        if request.stored:
            call = copy(request.stored)
            claims += (still_in(call, Status.QUEUED),)
        else:
            call = _draft(found, progress.call_id)
            if request.in_plan and not request.dry_run:
                claims += plan_state.claims(request.in_plan.step.plan, call)
            claims += repeats.claims(found, call, not_twins=progress.not_twins)
        # What runs is the configuration that was checked, not a later reading of it.
        call.action, call.probe, call.user, call.agent = (
            action,
            action.probe,
            found.user,
            request.session.agent,
        )
        call.resource = "" if found.problem or request.unknown else snapshots.resource_of(call)
        # That limit holds an agent back, and not a person or a plan that undoes its work.
        is_limited = not (
            request.stored or request.asked_by or (request.in_plan and request.in_plan.rolls_back)
        )
        user_limit = rate_limits.using([capacity.user_limit(action, found.user)] if is_limited else [])
        return cls(call, claims, user_limit, progress, request.outer)

    def in_turn(self, keys: tuple[str, ...]) -> tuple[Claim, ...]:
        """No other write has had one of these turns since the first read. A nested call is part of the outer's turn."""
        if not keys:
            return ()
        since = min((read.event for read in self.progress.reads.values() if read.event), default=Turn.HELD)
        ignored = [call for key in keys for call in self.progress.unknown_writes.get(key, ())]
        return (turns.free_since(keys, since, ignoring=[*ignored, self.outer.pk] if self.outer else ignored),)

    def before_a_read(self, turn_keys: tuple[str, ...]) -> Entry:
        """So that a repeat, or an agent over its limit, causes no read."""
        return Entry(claims=(*self.claims, *self.user_limit.claims, *self.in_turn(turn_keys)))


def _draft(found: Assessment, call_id: UUID) -> Call:
    request, session, action = found.request, found.request.session, found.action
    call = Call(
        id=call_id,
        trace_id=request.trace_id,
        depth=request.depth,
        key=session.key,
        session_id=session.id,
        client_ip=session.client_ip,
        action_name=action.name,
        write=action.is_write,
        params=request.params,
        sensitive=found.sensitive,
        fingerprint=fingerprint(request.action, request.params),
        target=found.target,
        reason=request.reason,
        utterance=request.utterance,
        metadata=request.metadata,
        remembered=list(found.remembered),
        labels=action.all_labels or None,
        plan=request.in_plan.step.plan if request.in_plan else None,
    )
    if undo := request.undo:
        call.undoes, call.restores, call.asked_by = undo.original, undo.restores, undo.asked_by
        call.labels = sorted({*action.all_labels, *undo.labels}) or None
        call.fingerprint = fingerprint("undo of", {"call": str(undo.original.id)})
    elif call.write:
        call.likeness = likeness(request.action, request.params)
    return call
