"""Handing an approved or slow call to a worker, and the worker's claim on it."""

from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from audit import telemetry
from audit.actors import Actor, acting_as
from audit.models import Event, Kind
from audit.sql.statements import make
from reach_platform.gateway import tracing
from reach_platform.gateway.access.checks import ACCESS_CHECKS
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.calls import execution, undo_batches
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.facts import turns
from reach_platform.gateway.facts.lookup import look_up
from reach_platform.gateway.limits import breaker, capacity, rate_limits
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.monitoring.health import check_probe
from reach_platform.gateway.outbound import snapshots
from reach_platform.gateway.outbound.handlers import browser
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.review import standing
from reach_platform.gateway.review.decisions import expire_if_overdue
from reach_platform.gateway.review.digest import recheck
from reach_platform.gateway.state import record_event, transition
from reach_platform.log_format import traced

WORKER = Actor("worker")
_LONGEST_PAUSE = 3  # so that a breaker that is reset, or a limit that is raised, is noticed soon
_NOT_YET = Problem(Code.RATE_LIMITED, "Its facts must be read again.", {"retry_after": 0.1})


def run_queued(call_id: UUID) -> None:
    """Safe to deliver any number of times: only one delivery finds the call still `queued`."""
    batch_id = Call.objects.filter(pk=call_id).values_list("batch", flat=True).first()
    if batch_id and (following := undo_batches.next_in(batch_id)) and following.pk != call_id:
        if following.status not in UNFINISHED:
            undo_batches.advance(batch_id)  # in case the message that says so was lost
        return
    looked_up = _read_facts(call_id)
    with transaction.atomic(), acting_as(WORKER):
        call = Call.objects.locked().filter(pk=call_id, status=Status.QUEUED).first()
        if call is None or expire_if_overdue(call) or (call.deadline and call.deadline > timezone.now()):
            return
        here = not call.probe.kind.keeps_sessions or browser.route_to_page_host(call, "reach.run_call")
        if isinstance(here, Problem):
            transition(call, Status.FAILED, actor=WORKER.label, error=here.as_json())
        if here is not True:
            return
        claimed = _claim(call, looked_up)
    if claimed:
        parent = {"trace_id": call.trace_id, "parent_span": tracing.span_id_of(call.id)}
        with traced(call.trace_id), telemetry.span("execute_tool", kind="CONSUMER", **parent) as span:
            tracing.log_call(execution.run(call, recorded=claimed))
            tracing.describe_call(span, call, call.action_name)
    elif call.status == Status.QUEUED and breaker.is_open(call.probe) and breaker.claim_trial(call.probe):
        # A health check is the trial: an approved write is too dear to spend on one.
        breaker.end_trial(
            call.probe, failed=not check_probe(call.probe, timeout=10, actor=WORKER.label).health.ok
        )


def _read_facts(call_id: UUID) -> Decision | None:
    """Before the call is locked, since nothing may be sent inside a transaction. None where they were not read."""
    due = Call.objects.filter(pk=call_id, status=Status.QUEUED).exclude(deadline__gt=timezone.now())
    call = (
        due.filter(action__facts__isnull=False).select_related("agent", "user__department", "probe").first()
    )
    if call is None or (call.approval and call.approval.expires_at <= timezone.now()):
        return None
    decision = recheck(call, ACCESS_CHECKS)
    if decision.problem or not decision.action.facts or breaker.is_open(decision.action.probe):
        return None
    try:
        with traced(call.trace_id):
            look_up(call, decision)
    except turns.OutOfTurn:
        return None
    return decision


def _in_turn(call: Call, looked_up: Decision | None) -> bool:
    """Whether its facts, if it has any, were just read, and no write that shares one has started since."""
    if not (looked_up and looked_up.facts):
        return not call.action.facts
    try:
        turns.confirm(looked_up.facts)
    except turns.OutOfTurn:
        return False
    return True


def _count_votes(call: Call, decision: Decision) -> None:
    agreed = call.approval.is_met() if call.approval else decision.requirements is None
    lapsed = Problem(Code.STALE_APPROVAL, "This lacks an approval that it now needs. Ask again.")
    decision.conclude(
        "votes", (call.approval.tally() if call.approval else "none needed") if agreed else lapsed
    )


def _claim(call: Call, looked_up: Decision | None) -> Event | None:
    if looked_up and looked_up.problem:
        error = looked_up.problem.as_json()
        transition(call, Status.FAILED, actor=WORKER.label, body=looked_up.as_body(), error=error)
        return None
    in_turn = _in_turn(call, looked_up)
    facts = looked_up.facts if looked_up and in_turn else None
    decision = recheck(call, facts=facts)
    # The action may have been given other facts since they were read.
    in_turn = in_turn and decision.action.facts == (
        looked_up.action.facts if looked_up else call.action.facts
    )
    if not decision.problem and in_turn:
        if standing.reopen_if_uncovered(call, decision, actor=WORKER.label):
            return None
        _count_votes(call, decision)
    if decision.problem:
        context = call.context and call.context | {"rules": decision.matched_rules}
        error = decision.problem.as_json()
        transition(
            call, Status.DENIED, actor=WORKER.label, body=decision.as_body(), error=error, context=context
        )
        return None
    # What runs is the configuration that was just checked, not a later reading of it.
    call.action, call.probe = decision.action, decision.action.probe
    capacity.lock_probe(call.action)
    counted = capacity.target_limits(call.action)
    stopped = breaker.refusal(call.probe) if breaker.is_open(call.probe) else None if in_turn else _NOT_YET
    call.resource = snapshots.resource_of(call)
    stopped = stopped or capacity.resource_is_busy(call)
    if problem := stopped or capacity.check_capacity(call.action, counted, sending=True, on_worker=True):
        _defer(call, problem)
        return None
    rate_limits.use(counted)
    if facts:
        for change in turns.taking_turn(call, facts):
            make(change)
        call.fact_outcomes.update(facts.outcomes)
    deadline = execution.deadline_for(call)
    return transition(
        call,
        Status.RUNNING,
        actor=WORKER.label,
        body=decision.as_body(),
        deadline=deadline,
        on_worker=True,
        resource=call.resource,
    )


def _defer(call: Call, problem: Problem) -> None:
    """While a call is queued, its deadline is when to try next."""
    pause = min(problem.details["retry_after"], _LONGEST_PAUSE)
    Call.objects.filter(pk=call.pk).update(deadline=timezone.now() + timedelta(seconds=pause))
    if call.deadline is None:
        record_event(call, Kind.CALL_DEFERRED, {"reason": problem.code}, actor=WORKER.label)
    transaction.on_commit(partial(enqueue, call.id, after=pause + 0.01))
