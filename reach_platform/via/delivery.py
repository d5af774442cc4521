"""Making a program's call, holding its request while the call waits, and keeping an answer that it did not get."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.utils import timezone

from probes.parameters import normalize_params
from probes.units import seconds
from reach_platform.accounts.models import Session
from reach_platform.gateway import waiting
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls import queries
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.claims import Subject
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.fingerprints import fingerprint
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.pipeline import repeats
from reach_platform.gateway.policy import engine
from reach_platform.runtime.threads import Threads

_SLOW_CALL_WAIT = 55


def _undelivered(today: Config, request: CallRequest) -> Call | None:
    session, action = request.session, today.action(request.session.agent, request.action)
    if action is None or request.idempotency_key:
        return None
    if not (action.is_write or action.runs_on_worker or engine.may_hold(today.policies, action)):
        return None
    since = timezone.now() - timedelta(seconds=seconds(action.setting("approval_ttl")))
    asked = fingerprint(action.name, normalize_params(action.parameters, request.params))
    same = Call.objects.of_session(session).with_fingerprint(asked)
    call = same.filter(is_undelivered=True, updated_at__gt=since).first()
    return call if call and not (call.has_ended and _is_outdated(call)) else None


def _is_outdated(call: Call) -> bool:
    """Once its user has written to the same path again, the same request is meant anew."""
    later = Call.objects.filter(user=call.user_id, write=True, created_at__gt=call.created_at).exclude(
        status=Status.DENIED
    )
    return bool(call.undone_by) or later.filter(target__endswith=f" {call.target.partition(' ')[2]}").exists()


def set_undelivered(call: Call, is_undelivered: bool) -> None:
    if call.is_undelivered != is_undelivered:
        call.is_undelivered = is_undelivered
        Call.objects.filter(pk=call.pk).update(is_undelivered=is_undelivered)


def make(today: Config, request: CallRequest, *, call_id: UUID | None = None) -> Call | Problem:
    session = request.session
    if earlier := _undelivered(today, request):
        problem = identity_problem(session.key, session.user)
        return problem or repeats.answer_with(earlier, session, Subject.TWIN, actor=request.actor)
    answer = submit(request, call_id=call_id)
    if isinstance(answer, Call) and not answer.has_ended:
        set_undelivered(answer, True)
    return answer


async def hold(
    threads: Threads, session: Session, call: Call, wait: float, is_wanted: Callable[[], bool]
) -> Call:
    """`wait` is for people. A call that is under way gets longer, since its answer is about to come."""
    began, is_repeat = time.monotonic(), call.repeated
    while not call.has_ended and is_wanted() and not waiting.stopping.is_set():
        left = (
            began + (wait if call.status == Status.PENDING_APPROVAL else _SLOW_CALL_WAIT) - time.monotonic()
        )
        if left <= 0:
            break
        call = await threads.run(partial(_fetch, session, call.pk, min(left, 10)))
    call.repeated = is_repeat
    return call


def _fetch(session: Session, call_id: UUID, wait: float) -> Call:
    call = queries.fetch(session, call_id, wait=wait)
    assert call
    return call
