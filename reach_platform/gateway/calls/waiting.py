"""Long polls."""

import threading
import time
from uuid import UUID

from django.db.models import Q

from probes.connections import release_connection
from reach_platform.accounts.models import Session
from reach_platform.gateway.models import UNFINISHED, Call
from reach_platform.gateway.review.decisions import expire_overdue

LONGEST_WAIT = 40
_INTERVAL = 0.05

# Set at shutdown, so that a poll answers with the present state and does not hold the server up.
stopping = threading.Event()


def fetch(session: Session, call_id: UUID, *, wait: float = 0, for_answer: bool = True) -> Call | None:
    """`for_answer` also waits for the answer to a question that the call has put."""
    unsettled = Q(status__in=UNFINISHED) | (Q(question__status="pending") if for_answer else Q())
    calls = Call.objects.of_session(session).filter(pk=call_id)
    until = time.monotonic() + min(wait, LONGEST_WAIT)
    while time.monotonic() < until and calls.filter(unsettled).exists():
        release_connection()
        if stopping.wait(_INTERVAL):
            break
    expire_overdue(calls)
    return calls.first()
