"""What a door asks for, and how that is put on record: as a call, or as a refusal alone."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.chain import Unchanged, record
from audit.models import Event, Kind
from audit.redaction import MASK, Redactor
from audit.sql.statements import Statement, insert, joined, make
from reach_platform.accounts.models import Session, User
from reach_platform.gateway import notifications
from reach_platform.gateway.calls import config_cache, execution, idempotency
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.facts import turns
from reach_platform.gateway.fingerprints import fingerprint, likeness
from reach_platform.gateway.limits import cache
from reach_platform.gateway.models import Call, RuleHit, Status, UndoBatch
from reach_platform.gateway.outbound import snapshots
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.policy.approvers import ApprovalRequirements
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.review.digest import approval_deadline, bind
from reach_platform.gateway.state import kind_of, record_event, redacted
from reach_platform.gateway.summaries import summary_of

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

    @property
    def actor(self) -> str:
        asker = self.undo and self.undo.asked_by
        return Actor.person(asker).label if asker else f"agent:{self.session.agent.slug}"


def draft(request: CallRequest, decision: Decision, call_id: UUID) -> Call:
    session, action = request.session, decision.action
    call = Call(
        id=call_id,
        trace_id=request.trace_id,
        depth=request.depth,
        agent=session.agent,
        user=session.user,
        key=session.key,
        session_id=session.id,
        client_ip=session.client_ip,
        probe=action.probe,
        action=action,
        action_name=action.name,
        write=action.is_write,
        params=request.params,
        sensitive=[*action.sensitive, *decision.sensitive],
        fingerprint=fingerprint(request.action, request.params),
        target=decision.target,
        reason=request.reason,
        utterance=request.utterance,
        metadata=request.metadata,
        remembered=decision.remembered,
        holds=[asdict(hold) for hold in decision.holds],
        context=decision.as_context(),
        facts=decision.facts.values if decision.facts else None,
        labels=action.all_labels or None,
    )
    if undo := request.undo:
        call.undoes, call.restores, call.asked_by, call.batch = (
            undo.original,
            undo.restores,
            undo.asked_by,
            undo.batch,
        )
        call.labels = sorted({*action.all_labels, *undo.labels}) or None
        call.fingerprint = fingerprint("undo of", {"call": str(undo.original.id)})
    elif call.write:
        call.likeness = likeness(request.action, request.params)
    if decision.facts:
        call.fact_outcomes.update(decision.facts.outcomes)
    call.resource = "" if decision.problem else snapshots.resource_of(call)
    call.cache_key = cache.key_for(call) if decision.outcome == "allow" else ""
    return call


def store(
    call: Call,
    request: CallRequest,
    decision: Decision,
    source: Call | None = None,
    *,
    provided: Sequence[Statement] = (),
) -> Event:
    """Raises Unchanged where `provided` does not hold, or where remembered configuration has changed."""
    conditions = [*config_cache.unchanged(request.session, decision.resolved), *provided]
    body = _request_body(request, decision)
    if decision.problem:
        call.status = Status.DENIED.value
        call.error = body["error"] = decision.problem.as_json()
    elif decision.requirements:
        call.status = Status.PENDING_APPROVAL.value
        call.approval = approval = _ask_people(call, decision.requirements, actor=request.actor)
        body |= {
            "approval": str(approval.id),
            "digest": approval.digest,
            "expires": approval.expires_at.isoformat(),
        }
    elif source:
        call.status, call.result, call.deadline = source.status, source.result, source.deadline
        call.cached, call.cache_key, call.headers, call.labels = True, "", source.headers, source.labels
        call.cached_at = source.created_at
        body |= {"cached_from": str(source.id), "result": call.result}
    elif decision.runs_on_worker:
        call.status = Status.QUEUED.value
    else:
        call.status = Status.RUNNING.value
        call.deadline = execution.deadline_for(call)
    changes = [
        insert(call, provided=joined(" AND ", conditions) if conditions else None),
        *map(insert, [*decision.hits, *_rule_hits(call, decision)]),
        *idempotency.remembering_key(request.session, request.idempotency_key, call),
    ]
    if call.status == Status.RUNNING and decision.facts:
        changes += turns.taking_turn(call, decision.facts)
    if call.status == Status.SUCCEEDED:
        changes.append(session_history.marking(call, call.status))
    call._state.adding, call._state.db = False, "default"
    if call.status == Status.PENDING_APPROVAL:
        if not make(changes.pop(0)):  # first, since the audit event must be the last lock that is taken
            raise Unchanged
        notifications.notify_approvers(
            call, after_preview=bool(call.has_preview or call.action.standing_approvals)
        )
    return record_event(call, kind_of(call.status), body, actor=request.actor, changes=changes)


def _rule_hits(call: Call, decision: Decision) -> list[RuleHit]:
    return [
        RuleHit(
            policy=match.policy,
            rule=match.rule,
            then=match.then,
            watch=match.watch,
            call_id=call.pk,
            at=call.created_at,
        )
        for match in (decision.policy.matches if decision.policy else ())
        if match.policy
    ]


def _ask_people(call: Call, requirements: ApprovalRequirements, *, actor: str) -> Approval:
    action = call.action
    with acting_as(Actor(actor)):
        approval = Approval.objects.create(
            digest=bind(call, action),
            summary=summary_of(call),
            asked_by=call.asked_by,
            requester=call.user,
            is_confirmation=requirements.is_confirmation,
            expires_at=approval_deadline(action),
        )
        requirements.address(approval, asked_at=call.created_at)
    return approval


def _request_body(request: CallRequest, decision: Decision | None) -> dict[str, Any]:
    # Nothing says whether an undeclared parameter is sensitive, so only its name is kept.
    declared = decision.action.parameters.get("properties", {}) if decision else {}
    body = {
        "action": request.action,
        "params": {name: value if name in declared else MASK for name, value in request.params.items()},
        "metadata": request.metadata,
        "session": str(request.session.id),
        "key": request.session.key.prefix,
        "client_ip": request.session.client_ip,
    }
    body |= {"undoes": str(request.undo.original.id)} if request.undo else {}
    return body | (
        {"reason": request.reason, "utterance": request.utterance} | decision.as_body() if decision else {}
    )


def refuse(request: CallRequest, problem: Problem, decision: Decision | None) -> Problem:
    record_without_call(request, Kind.CALL_REFUSED, {"error": problem.as_json()}, decision)
    return problem


def record_without_call(
    request: CallRequest, kind: Kind, extra: dict[str, Any], decision: Decision | None
) -> None:
    config_cache.require_fresh(request.session)
    redact = Redactor.for_params(
        [*decision.action.sensitive, *decision.sensitive] if decision else (), request.params
    )
    record(
        kind,
        redacted(_request_body(request, decision) | extra, redact),
        actor=request.actor,
        trace_id=request.trace_id,
        user=request.session.user.username,
        agent=request.session.agent.slug,
        probe=decision.action.probe.slug if decision else "",
    )
