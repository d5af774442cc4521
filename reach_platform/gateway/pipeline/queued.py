"""What becomes of a queued call that a worker cannot start: it waits longer, or ends."""

from datetime import timedelta

from django.utils import timezone

from audit.append import Entry
from audit.models import Kind
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.pipeline.attempt import Attempt
from reach_platform.gateway.state import record_event, transition
from reach_platform.gateway.undo import conflicts

_LONGEST_PAUSE = 3  # so that a breaker that is reset, or a limit that is raised, is noticed soon


def stop(attempt: Attempt, found: Assessment) -> Call:
    """Raises Conflict."""
    call, problem, actor = attempt.call, found.problem, found.request.actor
    assert problem
    if problem.code in (Code.RATE_LIMITED, Code.CIRCUIT_OPEN) and found.failed_check == "limits":
        _defer(call, problem, actor=actor)
        return call
    could_not_read = found.failed_check in ("facts", "undo") and problem.code not in conflicts.CODES
    context = (
        call.context | {"rules": found.matched_rules} if call.context and found.decision else call.context
    )
    transition(
        call,
        Status.FAILED if could_not_read else Status.DENIED,
        actor=actor,
        leaving=[Status.QUEUED],
        body=found.as_body(),
        along=Entry(claims=(*attempt.claims, *attempt.in_turn(found.facts.turns if found.facts else ()))),
        error=problem.as_json(),
        context=context,
    )
    return call


def _defer(call: Call, problem: Problem, *, actor: str) -> None:
    """While a call is queued, its deadline is when to try next."""
    pause = min(problem.details["retry_after"], _LONGEST_PAUSE)
    queued = Call.objects.filter(pk=call.pk, status=Status.QUEUED)
    if not queued.update(deadline=timezone.now() + timedelta(seconds=pause)):
        return
    if call.deadline is None:
        record_event(call, Kind.CALL_DEFERRED, {"reason": problem.code}, actor=actor)
    enqueue(call.id, after=pause + 0.01)
