"""The way in: from a session, an action name and parameters to a call."""

import secrets
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.chain import record
from audit.models import Event, Kind
from audit.redaction import MASK, Redactor
from probes.units import seconds
from reach_platform.accounts.models import Session, User
from reach_platform.gateway import catalogue, execution, repeats
from reach_platform.gateway.audience import Audience
from reach_platform.gateway.binding import digest_of
from reach_platform.gateway.checks import Decision, decide, identity_problem
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.problems import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.transitions import kind_of, note, redacted

# The caller can put these right and try again, so they make no call and use up no idempotency key.
_NOT_A_CALL = (Code.INVALID_PARAMS, Code.NEEDS_CLARIFICATION)


@dataclass(frozen=True)
class Ask:
    session: Session
    action: str
    params: dict[str, Any]
    reason: str = ""
    utterance: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    depth: int = 1

    @property
    def actor(self) -> str:
        return f"agent:{self.session.agent.slug}"


def dry_run(ask: Ask) -> Decision | Problem:
    decision = _decide(ask)
    if decision is None:
        return _refuse(ask, UNKNOWN_ACTION, None)
    error = decision.problem and decision.problem.as_json()
    _record_without_call(ask, Kind.CALL_DRY_RUN, {"decision": decision.outcome, "error": error}, decision)
    return decision


def submit(ask: Ask) -> Call | Problem:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then."""
    if ask.idempotency_key and (answer := _repeat_of_key(ask)):
        return answer
    decision = _decide(ask)
    if decision is None:
        return _refuse(ask, UNKNOWN_ACTION, None)
    if decision.problem and decision.problem.code in _NOT_A_CALL:
        return _refuse(ask, decision.problem, decision)

    with transaction.atomic():
        if answer := _repeat(ask, decision):
            return answer
        call, event = _store(ask, decision)
    return execution.run(call, recorded=event) if call.status == Status.RUNNING else call


def _decide(ask: Ask) -> Decision | None:
    session = ask.session
    listing = catalogue.find(session.agent, session.user, ask.action)
    if listing is None:
        return None
    return decide(Decision(session.key, session.user, listing, ask.params, ask.utterance, ask.depth))


def _repeat_of_key(ask: Ask) -> Call | Problem | None:
    earlier = repeats.by_key(ask.session, ask.idempotency_key)
    if earlier is None:
        return None
    if problem := identity_problem(ask.session.key, ask.session.user):
        return _refuse(ask, problem, None)
    if earlier.fingerprint != repeats.fingerprint(ask.action, ask.params):
        message = "This Idempotency-Key was used for a different call. Use a new key for a new call."
        return _refuse(ask, Problem(Code.IDEMPOTENCY_MISMATCH, message, {"call_id": str(earlier.id)}), None)
    return _repeated(ask, earlier, "idempotency key")


def _repeat(ask: Ask, decision: Decision) -> Call | Problem | None:
    collapses = not decision.problem and bool(decision.action.is_write or decision.audience)
    if not (collapses or ask.idempotency_key):
        return None
    # Twins that arrive together take turns here, so the second sees the first.
    User.objects.select_for_update(no_key=True).filter(pk=ask.session.user_id).values("pk").get()
    if ask.idempotency_key and (answer := _repeat_of_key(ask)):
        return answer
    fingerprint, keyed = repeats.fingerprint(ask.action, ask.params), bool(ask.idempotency_key)
    if collapses and (earlier := repeats.by_content(ask.session, decision.action, fingerprint, keyed=keyed)):
        repeats.remember_key(ask.session, ask.idempotency_key, earlier)
        return _repeated(ask, earlier, "same action and parameters")
    return None


def _repeated(ask: Ask, earlier: Call, how: str) -> Call:
    note(earlier, Kind.CALL_REPEATED, {"recognised_by": how}, actor=ask.actor)
    return earlier


def _store(ask: Ask, decision: Decision) -> tuple[Call, Event]:
    session, action = ask.session, decision.action
    call = Call(
        trace_id=ask.trace_id,
        depth=ask.depth,
        agent=session.agent,
        user=session.user,
        key=session.key,
        session_id=session.id,
        client_ip=session.client_ip,
        probe=action.probe,
        action=action,
        action_name=action.name,
        write=action.is_write,
        params=ask.params,
        fingerprint=repeats.fingerprint(ask.action, ask.params),
        target=decision.target,
        reason=ask.reason,
        utterance=ask.utterance,
        metadata=ask.metadata,
    )
    body = _request_body(ask, decision)
    if decision.problem:
        call.status = Status.DENIED.value
        call.error = body["error"] = decision.problem.as_json()
    elif decision.audience:
        call.status = Status.PENDING_APPROVAL.value
        call.approval = approval = _ask_people(call, decision.audience, actor=ask.actor)
        body |= {
            "approval": str(approval.id),
            "digest": approval.digest,
            "expires": approval.expires_at.isoformat(),
        }
    else:
        call.status = Status.RUNNING.value
        call.deadline = execution.deadline_for(action)
    call.save(force_insert=True)
    repeats.remember_key(session, ask.idempotency_key, call)
    return call, note(call, kind_of(call.status), body, actor=ask.actor)


def _ask_people(call: Call, audience: Audience, *, actor: str) -> Approval:
    action = call.action
    with acting_as(Actor(actor)):
        approval = Approval.objects.create(
            digest=digest_of(call, action),
            summary=f"{action.title or action.name} for {call.user.username}",
            requester=call.user,
            is_confirmation=audience.is_confirmation,
            quorum=audience.quorum,
            expires_at=timezone.now() + timedelta(seconds=seconds(action.setting("approval_ttl"))),
        )
    audience.address(approval)
    return approval


def _request_body(ask: Ask, decision: Decision | None) -> dict[str, Any]:
    # Nothing says whether an undeclared parameter is sensitive, so only its name is kept.
    declared = decision.action.parameters.get("properties", {}) if decision else {}
    body = {
        "action": ask.action,
        "params": {name: value if name in declared else MASK for name, value in ask.params.items()},
        "metadata": ask.metadata,
        "session": str(ask.session.id),
        "key": ask.session.key.prefix,
        "client_ip": ask.session.client_ip,
    }
    return body | (
        {"reason": ask.reason, "utterance": ask.utterance} | decision.as_body() if decision else {}
    )


def _refuse(ask: Ask, problem: Problem, decision: Decision | None) -> Problem:
    _record_without_call(ask, Kind.CALL_REFUSED, {"error": problem.as_json()}, decision)
    return problem


def _record_without_call(ask: Ask, kind: Kind, extra: dict[str, Any], decision: Decision | None) -> None:
    redact = Redactor.for_params(decision.action.sensitive if decision else (), ask.params)
    record(
        kind,
        redacted(_request_body(ask, decision) | extra, redact),
        actor=ask.actor,
        trace_id=ask.trace_id,
        user=ask.session.user.username,
        agent=ask.session.agent.slug,
        probe=decision.action.probe.slug if decision else "",
    )
