"""Long polls."""

import threading
import time
from uuid import UUID

from probes.connections import release_connection
from reach_platform.accounts.models import Session
from reach_platform.gateway.models import UNFINISHED, Call
from reach_platform.gateway.reviews import expire_overdue

LONGEST_WAIT = 40
_INTERVAL = 0.1

# Set at shutdown, so that a poll answers with the present state and does not hold the server up.
stopping = threading.Event()


def fetch(session: Session, call_id: UUID, *, wait: float = 0) -> Call | None:
    calls = Call.objects.of_session(session).filter(pk=call_id)
    until = time.monotonic() + min(wait, LONGEST_WAIT)
    while time.monotonic() < until and calls.filter(status__in=UNFINISHED).exists():
        release_connection()
        if stopping.wait(_INTERVAL):
            break
    expire_overdue(calls)
    return calls.first()
