"""The way in: from a session, an action name and parameters to a call."""

from contextlib import suppress
from dataclasses import replace

from django.db import DatabaseError, transaction

from audit.chain import Unchanged
from audit.models import Kind
from probes.models import Action
from probes.parameters import normalize_params
from reach_platform.accounts.models import User
from reach_platform.gateway import call_log
from reach_platform.gateway.access.checks import ENTITLEMENT, RISK, Decision, decide, identity_problem
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.calls import execution, idempotency, waiting
from reach_platform.gateway.calls.call_request import Ask, draft, record_without_call, refuse, store
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.limits import breaker, cache, capacity, rate_limits, suspension
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.outbound.handlers import handling
from reach_platform.gateway.policy import catalogue, engine, totals
from reach_platform.gateway.review import previews
from reach_platform.gateway.state import note
from reach_platform.log_format import traced

# The caller can put these right and try again, so they make no call and use up no idempotency key.
_NOT_A_CALL = (Code.INVALID_PARAMS, Code.NEEDS_CLARIFICATION, Code.RATE_LIMITED)


def dry_run(ask: Ask) -> Decision | Problem:
    decision = _entitle(ask)
    if decision is None:
        return refuse(ask, UNKNOWN_ACTION, None)
    ask = replace(ask, params=decision.params)
    with transaction.atomic():
        if not decide(decision, RISK).problem:
            sending = not decision.audience
            room = capacity.obstacle(decision.action, _limits(decision, sending=sending), sending=sending)
            decision.conclude("limits", room or "there is room")
        error = decision.problem and decision.problem.as_json()
        record_without_call(ask, Kind.CALL_DRY_RUN, {"decision": decision.outcome, "error": error}, decision)
    return decision


def submit(ask: Ask) -> Call | Problem:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then."""
    with traced(ask.trace_id):
        earlier = _repeat_of_key(ask) if ask.idempotency_key else None
        answer = earlier or _submit_new(ask)
        code = answer.code if isinstance(answer, Problem) else answer.error and answer.error["code"]
        if not earlier and (code in suspension.STRIKES or _insists(answer)):
            suspension.strike(ask.session.agent, ask.session.user)
        call_log.write(answer)
    return answer


def _insists(answer: Call | Problem) -> bool:
    """Whether it asks again for what a person has rejected."""
    if isinstance(answer, Problem) or answer.status != Status.PENDING_APPROVAL:
        return False
    return idempotency.twins_of(answer).filter(user=answer.user_id, status=Status.REJECTED).exists()


def _submit_new(ask: Ask) -> Call | Problem:
    decision = _entitle(ask)
    if decision is None:
        return refuse(ask, UNKNOWN_ACTION, None)
    ask = replace(ask, params=decision.params)
    if decision.problem and decision.problem.code in _NOT_A_CALL:
        return refuse(ask, decision.problem, decision)
    if _stands_alone(ask, decision) and (ran := _run_if_clear(ask, decision)):
        return ran

    with transaction.atomic():
        if earlier := _repeat(ask, decision):
            return earlier
        call, source = draft(ask, decide(decision, RISK)), None
        if not decision.problem:
            capacity.take_turn(decision.action)
            # A probe that an administrator has stopped serves nothing, not even from the cache.
            source = None if ask.fresh or call.probe.standing.tripped_by_hand else cache.source_for(call)
            if problem := _admit(decision, from_cache=source is not None):
                return refuse(ask, problem, decision)
        event = store(call, ask, decision, source)

    if call.status == Status.QUEUED:
        enqueue(call.id)
    # The call is stored and may run, so the caller must get its id, not an invitation to try again.
    with suppress(DatabaseError):
        if call.status == Status.QUEUED:
            return waiting.fetch(ask.session, call.id, wait=waiting.LONGEST_WAIT, for_answer=False) or call
        if call.status == Status.PENDING_APPROVAL:
            previews.prepare(call)
    if call.status != Status.RUNNING:
        return call
    return cache.follow(call, source) if source else execution.run(call, recorded=event)


def _stands_alone(ask: Ask, decision: Decision) -> bool:
    """Whether earlier calls matter to this one only through the limits and the cache."""
    action, policies = decision.action, engine.policies_at(decision.listing.revision)
    return not (
        decision.problem
        or ask.idempotency_key
        or _may_wait(decision)
        or action.runs_on_worker
        or totals.covering(policies, action.name)
        or breaker.is_open(action.probe)
    )


def _run_if_clear(ask: Ask, entitled: Decision) -> Call | None:
    """Admits and stores the call in one statement, so that calls to one probe do not queue behind Python.

    None if anything is in the way. The long way round then finds out what.
    """
    decision = decide(replace(entitled, verdicts=[*entitled.verdicts], holds=[*entitled.holds]), RISK)
    if decision.outcome != "allow":
        return None
    call, counted = draft(ask, decision), _limits(decision, sending=True)
    decision.hits = rate_limits.hits_on(counted)
    decision.conclude("limits", "there is room")
    try:
        event = store(call, ask, decision, provided=capacity.clear_way(call, counted, fresh=ask.fresh))
    except Unchanged:
        return None
    return execution.run(call, recorded=event)


def _entitle(ask: Ask) -> Decision | None:
    session = ask.session
    listing = catalogue.find(session.agent, session.user, ask.action)
    if listing and listing.granted and listing.action.withheld == Action.Withheld.UNSEEN:
        tool_pins.first_look(listing.action.probe, session.user)
        listing = catalogue.find(session.agent, session.user, ask.action)
    if listing is None:
        return None
    params = normalize_params(listing.action.parameters, ask.params)
    decision = Decision(
        session.key, session.user, listing, params, ask.utterance, ask.depth, session.client_ip
    )
    decision.session_id, decision.remembered = session.id, list(ask.remembered)
    if listing.suspended_until:
        decision.conclude("limits", suspension.refusal(listing.suspended_until))
    return decide(decision, ENTITLEMENT)


def _limits(decision: Decision, *, sending: bool) -> list[Limit]:
    """A call that a worker will send meets its target's limit then, and waits for it."""
    action = decision.action
    now = capacity.target_limits(action) if sending and not action.runs_on_worker else []
    return [capacity.user_limit(action, decision.user), *handling(action.probe).limits(decision), *now]


def _admit(decision: Decision, *, from_cache: bool) -> Problem | None:
    action, sending = decision.action, not (from_cache or decision.audience)
    counted = _limits(decision, sending=sending)
    problem = capacity.obstacle(action, counted, sending=sending)
    trial = sending and not problem and breaker.is_open(action.probe) and not action.runs_on_worker
    if trial and not breaker.claim_trial(action.probe):
        problem = breaker.refusal(action.probe)
    if not problem:
        decision.hits = rate_limits.hits_on(counted)
    decision.conclude("limits", problem or ("the breaker's trial" if trial else "there is room"))
    return problem


def _repeat_of_key(ask: Ask) -> Call | Problem | None:
    earlier = idempotency.by_key(ask.session, ask.idempotency_key)
    if earlier is None:
        return None
    if problem := identity_problem(ask.session.key, ask.session.user):
        return refuse(ask, problem, None)
    fingerprint = idempotency.fingerprint(ask.action, normalize_params(earlier.action.parameters, ask.params))
    if fingerprint not in (earlier.fingerprint, earlier.edited_fingerprint):
        message = "This Idempotency-Key was used for a different call. Use a new key for a new call."
        return refuse(ask, Problem(Code.IDEMPOTENCY_MISMATCH, message, {"call_id": str(earlier.id)}), None)
    return _repeated(ask, earlier, "idempotency key")


def _may_wait(decision: Decision) -> bool:
    action, policies = decision.action, engine.policies_at(decision.listing.revision)
    return bool(action.is_write or action.setting("slow") or engine.may_hold(policies, action))


def _repeat(ask: Ask, decision: Decision) -> Call | Problem | None:
    collapses = not decision.problem and _may_wait(decision)
    if not (collapses or ask.idempotency_key):
        return None
    # Twins that arrive together take turns here, so the second sees the first.
    User.objects.select_for_update(no_key=True).filter(pk=ask.session.user_id).values("pk").get()
    if ask.idempotency_key and (answer := _repeat_of_key(ask)):
        return answer
    fingerprint, keyed = idempotency.fingerprint(ask.action, ask.params), bool(ask.idempotency_key)
    keyed = keyed and not decision.action.probe.kind.collapses_for
    if collapses and (
        earlier := idempotency.by_content(ask.session, decision.action, fingerprint, keyed=keyed)
    ):
        idempotency.remember_key(ask.session, ask.idempotency_key, earlier)
        return _repeated(ask, earlier, "same action and parameters")
    return None


def _repeated(ask: Ask, earlier: Call, how: str) -> Call:
    note(earlier, Kind.CALL_REPEATED, {"recognised_by": how}, actor=ask.actor)
    return earlier
