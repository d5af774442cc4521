"""Putting a request on record: each outcome in one commit, with its claims. Every function raises Conflict."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit.append import Claim, Entry
from audit.chain import commit, entry_of
from audit.models import Event, Kind, Snapshot
from audit.redaction import MASK, Redactor
from audit.sql import insert
from probes.sandbox.process import GRACE
from probes.tokens import FETCH_SECONDS
from reach_platform.gateway import deliveries, notifications
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import breaker, cache, capacity, rate_limits
from reach_platform.gateway.models import Call, RuleHit, Status
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.pipeline import repeats, turns
from reach_platform.gateway.pipeline.attempt import Attempt
from reach_platform.gateway.pipeline.observe import Before
from reach_platform.gateway.policy import session_history, totals
from reach_platform.gateway.policy.reasons import as_stored
from reach_platform.gateway.review.asking import ask_people
from reach_platform.gateway.state import NOTHING, event_of, kind_of, redacted, transition
from reach_platform.gateway.undo import conflicts

# The caller can put these right and try again, so they make no call and use up no idempotency key.
_NO_ROOM = (Code.RATE_LIMITED, Code.CIRCUIT_OPEN)
PASSING_CODES = (Code.INVALID_PARAMS, Code.NEEDS_CLARIFICATION, *_NO_ROOM)
_PASSING_CHECKS = ("facts", "undo")


@dataclass(frozen=True)
class Started:
    """A call that is stored as `running`, and may now be sent."""

    call: Call
    found: Assessment
    event: Event
    before: Before | None


def refuse(request: CallRequest, problem: Problem, claims: tuple[Claim, ...]) -> Problem:
    """For a request that could not be assessed."""
    commit(
        Entry(claims=claims) + _without_call(request, None, Kind.CALL_REFUSED, {"error": problem.as_json()})
    )
    return problem


def deny(attempt: Attempt, found: Assessment) -> Call | Problem:
    problem, entry = found.problem, _on_what_was_read(attempt, found)
    assert problem
    is_passing = problem.code in PASSING_CODES or found.failed_check in _PASSING_CHECKS
    # Nobody can put a step of a plan right, so it fails, unless it only has to wait.
    if is_passing and (not found.request.in_plan or problem.code in _NO_ROOM):
        commit(entry + _without_call(found.request, found, Kind.CALL_REFUSED, {"error": problem.as_json()}))
        return problem
    attempt.call.error = problem.as_json()
    has_failed = (
        found.failed_check in ("parameters", *_PASSING_CHECKS) and problem.code not in conflicts.CODES
    )
    status = Status.FAILED if has_failed and found.request.in_plan else Status.DENIED
    _insert(attempt.call, found, status, entry, {"error": attempt.call.error})
    return attempt.call


def dry_run(attempt: Attempt, found: Assessment) -> Assessment:
    if found.request.dry_run == "step" and not found.problem:
        return found  # its plan's event says so
    entry = _on_what_was_read(attempt, found)
    if not found.problem:
        wanted = _asking(attempt, found) + (NOTHING if found.requirements else _sending(found))
        entry += Entry(claims=wanted.claims)
        found = _with_room(found)
    body = {"decision": found.outcome, "error": found.problem and found.problem.as_json()}
    commit(entry + _without_call(found.request, found, Kind.CALL_DRY_RUN, body))
    return found


def hold(attempt: Attempt, found: Assessment) -> Call:
    call = attempt.call
    assert found.requirements and found.decision
    call.holds = as_stored(found.decision.reasons)
    call.created_at = call.updated_at = timezone.now()
    with transaction.atomic():
        body = ask_people(call, found.requirements, actor=found.request.actor)
        notifications.notify_approvers(
            call, after_preview=bool(call.has_snapshot or call.action.standing_approvals)
        )
        _insert(call, _with_room(found), Status.PENDING_APPROVAL, _admitting(attempt, found), body)
    return call


def answer_from_cache(attempt: Attempt, found: Assessment, source: Call) -> Call:
    call, entry = attempt.call, _admitting(attempt, found)
    call.result, call.headers, call.labels = source.result, source.headers, source.labels
    call.scrubbed, call.http = source.scrubbed, source.http
    call.cached, call.cached_at, call.deadline = True, source.created_at, source.deadline
    if source.status == Status.SUCCEEDED:
        entry += Entry(changes=session_history.marking(call, source.status))
    body = {"cached_from": str(source.id), "result": call.result}
    _insert(call, _with_room(found), Status(source.status), entry, body)
    return call


def queue(attempt: Attempt, found: Assessment) -> Call:
    """It meets its target's rate limit when a worker starts it, and waits for room then."""
    probe = found.action.probe
    is_served = (*breaker.passing(probe).claims, capacity.room_in_flight(probe, on_worker=False))
    entry = _admitting(attempt, found, _not_cached(attempt.call, found)) + Entry(claims=is_served)
    _insert(attempt.call, _with_room(found), Status.QUEUED, entry)
    return attempt.call


def start(attempt: Attempt, found: Assessment, before: Before | None) -> Started | None:
    """The last commit before the call is sent. None if another worker has started it."""
    call, found = attempt.call, _with_room(found)
    record = turns.of_record(call.resource, before.outcome if before else None)
    entry = Entry(changes=turns.taking(call, [*(found.facts.turns if found.facts else ()), *record.taken]))
    if before:
        entry += before.reader.keeping(Snapshot.Stage.BEFORE, before.outcome)
    call.deadline = _deadline(found, before)
    if not found.request.stored:
        entry += _admitting(attempt, found, (*attempt.in_turn(record.needed), *_not_cached(call, found)))
        return Started(call, found, _insert(call, found, Status.RUNNING, entry + _sending(found)), before)
    entry += Entry(claims=(*_grounds(attempt, found), *attempt.in_turn(record.needed))) + _sending(found)
    fields: dict[str, Any] = {"deadline": call.deadline, "on_worker": True, "resource": call.resource}
    event = transition(
        call, Status.RUNNING, actor=found.request.actor, body=found.as_body(), along=entry, **fields
    )
    return Started(call, found, event, before) if event else None


def _deadline(found: Assessment, before: Before | None) -> datetime:
    """When the sweep may take a call that is still `running` to be abandoned."""
    reader = before.reader.read_action if before else None
    steps = [found.action, reader] if reader else [found.action]
    signing_in = sum(
        step.timeout_seconds + FETCH_SECONDS for step in steps if step.probe.kind.config.token_secrets()
    )
    return timezone.now() + timedelta(
        seconds=sum(step.timeout_seconds + GRACE for step in steps) + signing_in + 1
    )


def _with_room(found: Assessment) -> Assessment:
    return found.passed("limits", "there is room")


def _grounds(attempt: Attempt, found: Assessment) -> tuple[Claim, ...]:
    """What any decision on this request rests on."""
    return *attempt.claims, *attempt.in_turn(found.facts.turns if found.facts else ())


def _on_what_was_read(attempt: Attempt, found: Assessment) -> Entry:
    """For a request that will not run. If it caused reads, its answer tells of them, so it counts as a call does."""
    has_read = attempt.progress.reads and not attempt.progress.refusal
    return Entry(claims=_grounds(attempt, found)) + (attempt.user_limit if has_read else NOTHING)


def _asking(attempt: Attempt, found: Assessment) -> Entry:
    action = found.action
    return attempt.user_limit + handler_for(action.probe).limits(action, found.params, found.request.session)


def _admitting(attempt: Attempt, found: Assessment, further: tuple[Claim, ...] = ()) -> Entry:
    """For a new call that is not denied."""
    claims = (*_grounds(attempt, found), *found.totals.claims, *further)
    return Entry(claims=claims) + _asking(attempt, found)


def _sending(found: Assessment) -> Entry:
    probe = found.action.probe
    in_flight = Entry(claims=(capacity.room_in_flight(probe, on_worker=bool(found.request.stored)),))
    return breaker.passing(probe) + in_flight + rate_limits.using(capacity.target_limits(found.action))


def _not_cached(call: Call, found: Assessment) -> tuple[Claim, ...]:
    """Also gives the call its key. A probe that an administrator has stopped serves nothing, not even from the cache."""
    call.cache_key = cache.key_for(call)
    skips_cache = found.request.fresh or call.probe.health.tripped_by_hand
    return (cache.no_entry_for(call),) if call.cache_key and not skips_cache else ()


def _insert(
    call: Call, found: Assessment, status: Status, entry: Entry, body: dict[str, Any] | None = None
) -> Event:
    call.status, call.context = status.value, found.as_context()
    call.facts, call.held_for = found.facts and found.facts.storable, found.provenance.held_for or None
    if status != Status.PENDING_APPROVAL:
        call.created_at = call.updated_at = timezone.now()  # reading its facts may have taken a while
    is_counted = not found.problem and found.context
    shares = (
        totals.shares_of(call, found.config.policies, found.context) if is_counted and found.context else []
    )
    rows = [call, *shares, *_rule_hits(call, found)]
    is_sent_now = status == Status.RUNNING and not call.cached
    if found.request.is_from_agent and not (call.has_ended or is_sent_now):
        rows += deliveries.in_advance(call)
    stored = Entry(changes=(*map(insert, rows), *repeats.giving_key(found.request, call)))
    if not found.problem:
        stored += Entry(changes=session_history.recording_request(call))
    body = _request_body(found.request, found) | (body or {})
    event = commit(entry + stored + event_of(call, kind_of(status), body, actor=found.request.actor))
    call._state.adding, call._state.db = False, "default"
    return event


def _rule_hits(call: Call, found: Assessment) -> list[RuleHit]:
    matches = [match for match in (found.decision.matches if found.decision else ()) if match.policy]
    return [
        RuleHit(
            policy=one.policy,
            rule=one.rule,
            then=one.then,
            watch=one.watch,
            call_id=call.pk,
            at=call.created_at,
        )
        for one in matches
    ]


def _request_body(request: CallRequest, found: Assessment | None) -> dict[str, Any]:
    # Nothing says whether an undeclared parameter is sensitive, so only its name is kept.
    declared = found.action.parameters.get("properties", {}) if found else {}
    body = {
        "action": request.action,
        "params": {name: value if name in declared else MASK for name, value in request.params.items()},
        "metadata": request.metadata,
        "session": str(request.session.id),
        "key": request.session.key.prefix,
        "client_ip": request.session.client_ip,
    }
    if request.undo:
        body["undoes"] = str(request.undo.original.id)
    if request.in_plan:
        body |= {"plan": str(request.in_plan.step.plan_id), "step": request.in_plan.step.name}
    if found:
        body |= {"reason": request.reason, "utterance": request.utterance} | found.as_body()
    return body


def _without_call(request: CallRequest, found: Assessment | None, kind: Kind, extra: dict[str, Any]) -> Entry:
    redact = Redactor.for_params(found.sensitive if found else (), request.params)
    return entry_of(
        kind,
        redacted(_request_body(request, found) | extra, redact),
        actor=request.actor,
        trace_id=request.trace_id,
        user=request.session.user.username,
        agent=request.session.agent.slug,
        probe=found.action.probe.slug if found else "",
    )
