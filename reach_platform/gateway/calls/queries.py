"""What an agent can do with the calls that it made for its user: list, fetch, wait for and cancel them."""

import contextlib
import time
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import DatabaseError
from django.db.models import Q
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor
from reach_platform.accounts.models import Session
from reach_platform.gateway import deliveries, waiting
from reach_platform.gateway.calls.serializers import call_as_json, calls_as_json
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.outbound import relay
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.review import decisions
from reach_platform.gateway.review.decisions import expire_overdue

LARGEST_PAGE = 200
NO_SUCH_CALL = Problem(Code.NOT_FOUND, "There is no such call for this agent and user.")


def page(
    session: Session,
    *,
    status: str | None = None,
    updated_since: datetime | None = None,
    cursor: UUID | str | None = None,
    limit: int = 50,
) -> dict[str, Any] | Problem:
    own, limit = Call.objects.of_session(session), int(limit)
    wanted = {"status": status, "updated_at__gte": updated_since}
    calls = own.filter(**{name: value for name, value in wanted.items() if value}).order_by(
        "-created_at", "-id"
    )
    if cursor:
        if (last := own.filter(pk=cursor).first()) is None:
            message = "cursor: This is not the `next` of an earlier page."
            return Problem(Code.BAD_REQUEST, message, {"fields": ["cursor"]})
        calls = calls.filter(
            Q(created_at__lt=last.created_at) | Q(created_at=last.created_at, id__lt=last.id)
        )
    found = list(calls.prefetch_related("agent", "user")[: limit + 1])
    session_history.mark_calls(session, found[:limit])
    following = str(found[limit - 1].id) if len(found) > limit else None
    return {"calls": calls_as_json(found[:limit]), "next": following}


def still_running(call_id: UUID) -> dict[str, Any] | None:
    """For the request that made the call, if it cannot wait for the end."""
    with contextlib.suppress(DatabaseError):
        if call := Call.objects.filter(pk=call_id, status=Status.RUNNING).first():
            deliveries.expect(call)
            return call_as_json(call)
    return None


def cancel(session: Session, call_id: UUID) -> Call | Problem:
    if (call := Call.objects.of_session(session).filter(pk=call_id).first()) is None:
        return NO_SUCH_CALL
    if call.status == Status.RUNNING and relay.Relay(call).may_cancel:
        relay.ask_to_stop(call)
        waiting.while_running(call_id, until=time.monotonic() + 5)
    return decisions.cancel(call_id=call_id, actor=Actor(f"agent:{session.agent.slug}"))


def _is_unsettled(call: Call) -> bool:
    return call.status in UNFINISHED or bool(
        call.question and call.question.status == Approval.Status.PENDING
    )


def _read(session: Session, call_id: UUID) -> Call | None:
    calls = Call.objects.of_session(session).filter(pk=call_id).order_by()
    call = next(iter(calls), None)
    if (
        call
        and _is_unsettled(call)
        and any(a and a.expires_at <= timezone.now() for a in (call.approval, call.question))
    ):
        expire_overdue(calls)
        return calls.all().get()
    return call


def _handed_to(session: Session, call: Call | None) -> Call | None:
    session_history.mark_calls(session, filter(None, [call]))
    return call


def fetch(session: Session, call_id: UUID, *, wait: float = 0) -> Call | None:
    """It also waits for an approval, or for the answer to a question. The door may repeat the whole request."""
    read = partial(_read, session, call_id)
    return _handed_to(
        session, waiting.read_when_settled(call_id, read, _is_unsettled, wait, waiting.long_poll.get())
    )


def await_worker(session: Session, call_id: UUID) -> Call | None:
    """On this thread, since the request that submitted the call must not be repeated."""

    def is_under_way(call: Call) -> bool:
        return call.status in (Status.QUEUED, Status.RUNNING)

    read = partial(_read, session, call_id)
    return _handed_to(session, waiting.read_when_settled(call_id, read, is_under_way))
