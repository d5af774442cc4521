"""What an agent can do with the calls that it made for its user: list, fetch, wait for and cancel them."""

import threading
import time
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q

from audit.actors import Actor
from probes.connections import release_connection
from reach_platform.accounts.models import Session
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import UNFINISHED, Call, Status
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
    found = list(calls[: limit + 1])
    session_history.mark_calls(session, found[:limit])
    following = str(found[limit - 1].id) if len(found) > limit else None
    return {"calls": [call_as_json(call) for call in found[:limit]], "next": following}


def cancel(session: Session, call_id: UUID) -> Call | Problem:
    if not Call.objects.of_session(session).filter(pk=call_id).exists():
        return NO_SUCH_CALL
    return decisions.cancel(call_id=call_id, actor=Actor(f"agent:{session.agent.slug}"))


LONGEST_WAIT = 40
_INTERVAL = 0.05

# Set at shutdown, so that a poll answers with the present state and does not hold the server up.
stopping = threading.Event()


def fetch(session: Session, call_id: UUID, *, wait: float = 0, for_people: bool = True) -> Call | None:
    """`for_people` also waits for an approval, or for the answer to a question that the call has put."""
    under_way = Q(status__in=(Status.QUEUED, Status.RUNNING))
    unsettled = Q(status__in=UNFINISHED) | Q(question__status="pending") if for_people else under_way
    calls = Call.objects.of_session(session).filter(pk=call_id)
    until = time.monotonic() + min(wait, LONGEST_WAIT)
    while time.monotonic() < until and calls.filter(unsettled).exists():
        release_connection()
        if stopping.wait(_INTERVAL):
            break
    expire_overdue(calls)
    found = list(calls)
    session_history.mark_calls(session, found)
    return found[0] if found else None
