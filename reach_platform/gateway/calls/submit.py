"""The life of a call, from top to bottom: authorize, look up facts, decide and record, then execute or wait."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db import DatabaseError, transaction

from audit import telemetry
from audit.chain import Unchanged
from audit.models import Event, Kind
from audit.sql.statements import Statement
from probes.connections import release_connection
from probes.models import Action, Level
from probes.parameters import normalize_params
from reach_platform.accounts.models import Session
from reach_platform.gateway import deliveries, notifications, tracing
from reach_platform.gateway.access.checks import ACCESS_CHECKS, POLICY_CHECKS, decide
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.calls import config_cache, execution, flags, idempotency, queries, repeats
from reach_platform.gateway.calls.call_request import CallRequest, draft, record_without_call, refuse, store
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.facts import turns
from reach_platform.gateway.facts.lookup import look_up
from reach_platform.gateway.limits import breaker, cache, capacity, rate_limits, suspension
from reach_platform.gateway.limits.rate_limits import Limit, hits_on
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.policy import catalogue, engine, session_history, totals
from reach_platform.gateway.policy.approvers import AGAIN, unchecked_undo
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.review import previews, standing
from reach_platform.gateway.undo import availability, conflicts
from reach_platform.log_format import traced

# The caller can put these right and try again, so they make no call and use up no idempotency key.
_NOT_A_CALL = (Code.INVALID_PARAMS, Code.NEEDS_CLARIFICATION, Code.RATE_LIMITED)
_MOST_ATTEMPTS = 6


@dataclass(frozen=True)
class _Admitted:
    call: Call
    event: Event
    cached: Call | None  # the earlier call whose answer it shares


def submit(request: CallRequest) -> Call | Problem:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then."""
    call_id, request = uuid4(), flags.taken_from_params(request)
    with traced(request.trace_id), _span(request, call_id) as span:
        try:
            answer = _answer(request, call_id)
        except config_cache.Stale:
            session = config_cache.reread(request.session)
            answer = (
                session
                if isinstance(session, Problem)
                else _answer(replace(request, session=session), call_id)
            )
        tracing.log_call(answer)
        tracing.describe_call(span, answer, request.action, via_mcp=request.via_mcp)
    return answer


def _answer(request: CallRequest, call_id: UUID) -> Call | Problem:
    earlier = repeats.repeat_of_key(request) if request.idempotency_key else None
    answer = earlier or _submit_new(request, call_id)
    by_person = request.undo and request.undo.asked_by
    if not (earlier or by_person) and _counts_towards_suspension(answer):
        suspension.count_refusal(request.session.agent, request.session.user)
    if isinstance(answer, Call) and not (by_person or request.outer):
        deliveries.expect(answer)
    return answer


def _span(request: CallRequest, call_id: UUID) -> Any:
    parent = tracing.span_id_of(request.outer.id) if request.outer else request.parent_span
    return telemetry.span(
        "execute_tool",
        kind="SERVER",
        trace_id=request.trace_id,
        span_id=tracing.span_id_of(call_id),
        parent_span=parent,
        sampled=request.sampled,
    )


def _submit_new(request: CallRequest, call_id: UUID) -> Call | Problem:
    decision = authorize(request)
    if decision is None:
        return refuse(request, UNKNOWN_ACTION, None)
    request = replace(request, params=decision.params)
    if decision.problem and decision.problem.code in _NOT_A_CALL:
        return refuse(request, decision.problem, decision)
    reads_first = not decision.problem and (decision.action.facts or request.undo)
    if reads_first:
        config_cache.confirm(request.session, decision.resolved)
    if reads_first and (problem := rate_limits.check_limits(_user_limits(decision))):
        # So that an agent over its limit causes no reads.
        return _refuse_for_limits(request, decision, problem)
    # An undo in a batch is checked only when its turn comes.
    checks_now = reads_first and request.undo and not request.undo.batch
    if checks_now and (problem := conflicts.check(draft(request, decision, call_id))):
        return repeats.repeat_of_undo(request) or refuse(request, problem, decision)
    admit = _admit_with_facts if reads_first and decision.action.facts else _admit
    admitted = admit(request, decision, call_id)
    return _execute_or_wait(request, admitted) if isinstance(admitted, _Admitted) else admitted


def authorize(request: CallRequest) -> Decision | None:
    """Identity, grant, parameters and bounds. None if the agent has no such action."""
    session = request.session
    resolved = config_cache.find(session, request.action)
    if resolved and resolved.granted and resolved.action.withheld == Action.Withheld.UNSEEN:
        tool_pins.discover_tools(resolved.action.probe, session.user)
        resolved = catalogue.find(session.agent, session.user, request.action)
    if resolved is None:
        return None
    params = normalize_params(resolved.action.parameters, request.params)
    decision = Decision(
        session.key, session.user, resolved, params, request.utterance, request.depth, session.client_ip
    )
    decision.session_id, decision.remembered = session.id, list(request.remembered)
    if undo := request.undo:
        decision.is_undo, decision.restores, decision.in_batch = True, undo.restores, bool(undo.batch)
        decision.asked_by, decision.sensitive = undo.asked_by, undo.sensitive
        if not undo.sees_changes:
            decision.holds.append(unchecked_undo(undo.asked_by or session.user))
    if request.again and resolved.action.is_write:
        decision.holds.append(AGAIN)
    if resolved.suspended_until and not decision.asked_by:
        decision.conclude("limits", suspension.refusal(resolved.suspended_until))
    return decide(decision, ACCESS_CHECKS)


def _admit_with_facts(
    request: CallRequest, authorized: Decision, call_id: UUID
) -> _Admitted | Call | Problem:

    def attempt() -> _Admitted | Call | Problem:
        decision = replace(authorized, verdicts=[*authorized.verdicts])
        look_up(draft(request, decision, call_id), decision, outer=request.outer)
        if decision.problem:
            return refuse(request, decision.problem, decision)
        return _admit(request, decision, call_id)

    admitted = turns.in_turn(attempt)
    return _refuse_for_limits(request, authorized, turns.BUSY) if admitted is turns.BUSY else admitted


def _admit(request: CallRequest, authorized: Decision, call_id: UUID) -> _Admitted | Call | Problem:
    """Apply the policies, and store the call with its audit event if it is new and the limits have room.

    One SQL statement checks all that and stores the call, so that calls do not queue behind Python. When it
    stores nothing, the cause is looked up: an answer in the cache, an earlier call, a limit, or a race that has passed.
    """
    probe, cached = authorized.action.probe, None
    # A probe that an administrator has stopped serves nothing, not even from the cache.
    try_cache = not (request.fresh or probe.standing.tripped_by_hand)
    in_transaction = _needs_transaction(authorized)
    for _ in range(_MOST_ATTEMPTS):
        decision = replace(authorized, verdicts=[*authorized.verdicts], holds=[*authorized.holds])
        try:
            with transaction.atomic() if in_transaction else nullcontext():
                if in_transaction and (earlier := _settle_conflicts(request, decision)):
                    return earlier
                with telemetry.child_span("decision") as span:
                    telemetry.describe(span, {"reach.decision": decide(decision, POLICY_CHECKS).outcome})
                if decision.requirements and not in_transaction:
                    in_transaction = True  # to store its approval too
                    continue
                call = draft(request, decision, call_id)
                provided = [] if in_transaction else _no_conflict_condition(request, authorized)
                event = _store_if_room(call, request, decision, provided, cached=cached, try_cache=try_cache)
                return _Admitted(call, event, cached)
        except Unchanged:
            config_cache.confirm(request.session, authorized.resolved)
            found, try_cache = try_cache and cache.source_for(call), False
            if found:
                cached = found
            elif provided:
                in_transaction = True
            elif problem := _check_capacity(decision, cached=cached):
                return _refuse_for_limits(request, decision, problem)
    return _refuse_for_limits(request, decision, capacity.too_busy(probe))


def _needs_transaction(decision: Decision) -> bool:
    """Whether it must hold locks while it is decided. Any other call first tries to share a commit."""
    action, policies = decision.action, engine.policies_at(decision.resolved.revision)
    return bool(
        decision.is_undo
        or decision.runs_on_worker
        or (action.level > Level.IMMEDIATE and not action.auto_when)
        or totals.covering(policies, action.name)
        or breaker.is_open(action.probe)
    )


def _no_conflict_condition(request: CallRequest, decision: Decision) -> list[Statement]:
    """SQL that is true only where `_settle_conflicts` would find none."""
    in_turn = turns.turn_condition(decision.facts) if decision.facts else []
    return [*repeats.no_repeat_condition(request, decision), *in_turn]


def _settle_conflicts(request: CallRequest, decision: Decision) -> Call | Problem | None:
    """The answer, if it repeats an earlier call. Raises OutOfTurn if another write has used its facts."""
    earlier = repeats.find_repeat(request, decision)
    if decision.facts and not earlier:
        turns.confirm(decision.facts)
    return earlier


def _store_if_room(
    call: Call,
    request: CallRequest,
    decision: Decision,
    provided: list[Statement],
    *,
    cached: Call | None,
    try_cache: bool,
) -> Event:
    """Raises Unchanged where `provided` is false, there is no room, or `try_cache` and the cache may have the answer."""
    if decision.problem:
        return store(call, request, decision, provided=provided)
    action, sending = decision.action, not (cached or decision.requirements)
    # While the breaker is open, one call is let through as its trial. A worker's call waits for that.
    is_trial = sending and breaker.is_open(action.probe) and not decision.runs_on_worker
    if (sending and breaker.check_open(action.probe)) or (is_trial and not breaker.claim_trial(action.probe)):
        raise Unchanged
    counted = _limits(decision, sending=sending)
    verdict = "the breaker's trial" if is_trial else "there is room"
    admitted = replace(decision, verdicts=[*decision.verdicts], hits=hits_on(counted))
    admitted.conclude("limits", verdict)
    room = capacity.room_condition(call, counted, sending=sending, unless_cached=try_cache)
    return store(call, request, admitted, cached, provided=[*provided, room])


def _execute_or_wait(request: CallRequest, admitted: _Admitted) -> Call:
    call = admitted.call
    if call.status == Status.RUNNING:
        return (
            cache.follow(call, admitted.cached)
            if admitted.cached
            else execution.run(call, recorded=admitted.event)
        )
    # The call is stored and may run, so the caller must get its id, not an invitation to try again.
    with suppress(DatabaseError):
        if call.status == Status.PENDING_APPROVAL:
            _prepare_review(call)
        elif call.status == Status.QUEUED:
            enqueue(call.id)
        if (
            call.status not in (Status.PENDING_APPROVAL, Status.DENIED)
            and request.waits
            and not call.batch_id
        ):
            return queries.await_worker(request.session, call.id) or call
    return call


def _prepare_review(call: Call) -> None:
    """Nobody needs a preview of a call that standing approvals decide. Any other gets their votes after it."""
    standing.vote(call, only_if_enough=True)
    if call.status == Status.PENDING_APPROVAL:
        availability.foresee(call)
        previews.prepare(call)
        standing.vote(call)
    notifications.release(call)


def dry_run(request: CallRequest, *, read_facts: bool = False) -> Decision | Problem:
    """The same checks. It stores no call, and sends nothing but the reads of `read_facts`."""
    if isinstance(session := config_cache.reread(request.session), Problem):
        return session
    decision = authorize(request := replace(flags.taken_from_params(request), session=session))
    if decision is None:
        return refuse(request, UNKNOWN_ACTION, None)
    request = replace(request, params=decision.params)
    if read_facts and decision.action.facts and not decision.problem:
        call = draft(request, decision, uuid4())
        if problem := turns.in_turn(partial(look_up, call, decision)):
            decision.conclude("limits", problem)
    with transaction.atomic():
        if not decide(decision, POLICY_CHECKS).problem:
            decision.conclude("limits", _check_capacity(decision) or "there is room")
        body = {"decision": decision.outcome, "error": decision.problem and decision.problem.as_json()}
        record_without_call(request, Kind.CALL_DRY_RUN, body, decision)
    return decision


def submit_nested(outer: Call, action: str, params: dict[str, Any]) -> dict[str, Any]:
    """A probe's call back into the gateway. It is an ordinary call, by the same agent for the same user."""
    session = Session.objects.select_related("key__agent", "agent", "user").get(pk=outer.session_id)
    reason = f"Part of {outer.action_name} ({outer.id})."
    answer = submit(
        CallRequest(
            session,
            action,
            params,
            reason=reason,
            trace_id=outer.trace_id,
            depth=outer.depth + 1,
            outer=outer,
        )
    )
    if isinstance(answer, Call) and answer.labels:
        session_history.inherit_labels(outer, answer)
    told = {"error": answer.as_json()} if isinstance(answer, Problem) else answer_as_json(answer)
    release_connection()
    return told


def _user_limits(decision: Decision) -> list[Limit]:
    """That limit holds an agent back, and not a person who undoes its work."""
    return [] if decision.asked_by else [capacity.user_limit(decision.action, decision.user)]


def _limits(decision: Decision, *, sending: bool) -> list[Limit]:
    """A call that a worker will send meets its target's limit then, and waits for it."""
    action = decision.action
    of_target = capacity.target_limits(action) if sending and not decision.runs_on_worker else []
    return [
        *_user_limits(decision),
        *handler_for(action.probe).limits(decision),
        *of_target,
    ]


def _check_capacity(decision: Decision, *, cached: Call | None = None) -> Problem | None:
    action, sending = decision.action, not (cached or decision.requirements)
    if breaker.is_open(action.probe):
        action.probe.standing.refresh_from_db()  # another call may have claimed the trial
    return capacity.check_capacity(action, _limits(decision, sending=sending), sending=sending)


def _refuse_for_limits(request: CallRequest, decision: Decision, problem: Problem) -> Problem:
    decision.conclude("limits", problem)
    return refuse(request, problem, decision)


def _counts_towards_suspension(answer: Call | Problem) -> bool:
    """A limit, a denial, or asking again for what a person has rejected."""
    if isinstance(answer, Problem):
        return answer.code in suspension.COUNTED_CODES
    if answer.status == Status.PENDING_APPROVAL:
        return idempotency.twins_of(answer).filter(user=answer.user_id, status=Status.REJECTED).exists()
    return bool(answer.error) and answer.error["code"] in suspension.COUNTED_CODES
