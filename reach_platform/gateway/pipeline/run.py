"""The life of a request. New calls, approved calls, undos, dry runs, nested calls and steps of plans all come through `run`."""

import time
from contextlib import suppress
from uuid import UUID

from django.db import DatabaseError

from audit import telemetry
from audit.append import Conflict
from probes.connections import release_connection
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.checks import authorize, identity_problem
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.access.risk import judge
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.claims import Current, Exclusive, Quota, Subject
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import breaker, cache
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.pipeline import execute, ledger, queued, repeats, turns, unsent
from reach_platform.gateway.pipeline.attempt import Attempt, Progress
from reach_platform.gateway.pipeline.ledger import Started
from reach_platform.gateway.pipeline.observe import observe, read_before
from reach_platform.gateway.review import asking, coverage, digest, preparing, previews, step_previews

Answer = Call | Problem | Assessment  # the last is a dry run's, or a step's that people must see first
_LONGEST_WAIT_FOR_ROOM = 10


def run(request: CallRequest, progress: Progress) -> Answer:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then.

    For a step of a plan that has moved on, it raises Conflict.
    """
    admitted = _admit(request, progress)
    if isinstance(admitted, Started):
        return execute.execute(admitted)
    if isinstance(admitted, Call) and not (admitted.repeated or request.stored):
        _follow_up(admitted, progress)
    return admitted


def _admit(request: CallRequest, progress: Progress) -> Answer | Started:
    """Attempts, until one commits. No attempt takes a lock: each finds out at its commit whether it was in time."""
    # Putting a call off commits nothing, so a worker would never find out that it has an old configuration.
    current = config.latest() if request.stored or request.in_plan else config.shared()
    with turns.Queue(on_worker=bool(request.stored)) as queue:
        while True:
            try:
                return _attempt(current, request, progress)
            except Conflict as conflict:
                claim = conflict.claim
                if isinstance(claim, Current):
                    current = config.renewed(current)
                elif isinstance(claim, Quota):
                    progress.refusal = _refusal_or_wait(request, claim.refusal(conflict.holder), progress)
                elif isinstance(claim, Exclusive):
                    answer = _give_way(
                        request, claim, Call.objects.get(pk=UUID(conflict.holder)), progress, queue
                    )
                    if answer:
                        return answer
                else:
                    raise


def _attempt(current: config.Config, request: CallRequest, progress: Progress) -> Answer | Started:
    found = authorize(current, request)
    if isinstance(found, Problem):
        is_known = found.code != Code.UNAUTHENTICATED
        return ledger.refuse(
            request, found, (*current.claims(None), *(repeats.named_claims(request) * is_known))
        )
    if request.stored:
        found = _while_open(digest.check_terms(found))
    if progress.refusal and not found.problem:
        found = found.denied("limits", progress.refusal)
    attempt = Attempt.of(found, progress)
    found = observe(attempt, found)
    with telemetry.child_span("decision") as span:
        found = (
            coverage.judge(attempt.call, found) if request.in_plan and not request.dry_run else judge(found)
        )
        telemetry.describe(span, {"reach.decision": found.outcome})
    if request.dry_run:
        return ledger.dry_run(attempt, found)
    return _resume(attempt, found) if request.stored else _begin(attempt, found)


def _begin(attempt: Attempt, found: Assessment) -> Answer | Started:
    if found.problem:
        return ledger.deny(attempt, found)
    in_plan = found.request.in_plan
    if found.requirements:
        return found if in_plan and not in_plan.rolls_back else ledger.hold(attempt, found)
    if attempt.progress.cached:
        return ledger.answer_from_cache(attempt, found, attempt.progress.cached)
    # A plan is on a worker already, but a browser's page may be on another.
    if found.action.probe.kind.keeps_sessions if in_plan else found.action.runs_on_worker:
        return ledger.queue(attempt, found)
    return _start(attempt, found)


def _resume(attempt: Attempt, found: Assessment) -> Answer | Started:
    """A worker's turn with a call that has waited."""
    if not found.problem and asking.ask_again_if_needed(attempt.call, found):
        return attempt.call
    found = coverage.check_queued(attempt.call, asking.count_votes(attempt.call, found))
    return queued.stop(attempt, found) if found.problem else _start(attempt, found)


def _start(attempt: Attempt, found: Assessment) -> Answer | Started:
    call, before, in_plan = attempt.call, read_before(attempt, found), found.request.in_plan
    if before and in_plan and step_previews.has_drifted(in_plan, before.reader, before.outcome):
        return found
    if before and call.approval_id and previews.reopen_if_drifted(before.reader, before.outcome):
        return call
    try:
        return ledger.start(attempt, found, before) or call
    except DatabaseError:
        unsent.fail_later(call)
        raise


def _while_open(found: Assessment) -> Assessment:
    """An approved write is too dear to spend on a breaker's trial, so it waits until the breaker has closed."""
    probe = found.action.probe
    return (
        found.denied("limits", breaker.refusal(probe))
        if breaker.is_open(probe) and not found.problem
        else found
    )


def _refusal_or_wait(request: CallRequest, refusal: Problem, progress: Progress) -> Problem | None:
    """A call's own facts could use up the room that it needs, every time. So one that has read them waits, once."""
    wait, may_wait = (
        refusal.details.get("retry_after", 1),
        request.is_patient or (progress.reads and not progress.waited),
    )
    if refusal.code != Code.RATE_LIMITED or not may_wait or progress.waited + wait > _LONGEST_WAIT_FOR_ROOM:
        return refusal
    progress.waited += wait
    release_connection()
    time.sleep(wait)
    return None


def _give_way(
    request: CallRequest, claim: Exclusive, holder: Call, progress: Progress, queue: turns.Queue
) -> Call | Problem | None:
    """After another call had what this one claimed. Gives the answer, or None to try again."""
    if claim.subject == Subject.STATUS:
        return holder
    if claim.subject == Subject.CACHE_ENTRY:
        progress.cached = holder if holder.status in (Status.RUNNING, Status.SUCCEEDED) else None
    elif claim.subject == Subject.TWIN and not repeats.is_twin(request, holder):
        progress.not_twins.add(holder.pk)
    elif claim.subject in repeats.SUBJECTS:
        return _repeat(request, holder, claim.subject)
    elif not queue.join(claim.keys):
        progress.refusal = turns.BUSY
    elif claim.subject == Subject.TURN:
        unknown = queue.wait_for_writes(claim.keys, outer=request.outer)
        progress.refusal = turns.BUSY if unknown is None else None
        progress.unknown_writes |= unknown or {}
        progress.reads.clear()
    return None


def _repeat(request: CallRequest, earlier: Call, subject: Subject) -> Call | Problem:
    if subject == Subject.IDEMPOTENCY_KEY:
        session = config.latest().session(request.session.id, client_ip=request.session.client_ip)
        if problem := identity_problem(session.key, session.user) or repeats.mismatch(request, earlier):
            return ledger.refuse(request, problem, ())
    key = repeats.giving_key(request, earlier)
    return repeats.answer_with(earlier, request.session, subject, actor=request.actor, changes=key)


def _follow_up(call: Call, progress: Progress) -> None:
    if progress.cached and call.status == Status.RUNNING:
        cache.follow(call, progress.cached)
    # The call is stored and may run, so the caller must get its id, not an invitation to try again.
    with suppress(DatabaseError):
        if call.status == Status.PENDING_APPROVAL:
            preparing.prepare(call, progress.reads)
        elif call.status == Status.QUEUED:
            enqueue(call.id)
