"""A call that lost the database between its start and its sending.

Nobody knows whether it was stored as `running`. If it was, the sweep would make it `unknown`, though it never left.
"""

import threading
import time
from datetime import datetime
from uuid import UUID

from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from audit.chain import lock_head
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.state import ACTOR, transition

_NOT_SENT = Problem(
    Code.AUDIT_UNAVAILABLE,
    "The gateway lost its database before this was sent. Ask again, with a new idempotency key.",
)


def fail_later(call: Call) -> None:
    """As soon as the database is back."""
    if call.deadline:
        threading.Thread(
            target=_keep_trying, args=[call.pk, call.deadline], daemon=True, name="unsent"
        ).start()


def _keep_trying(call_id: UUID, deadline: datetime) -> None:
    ours = Call.objects.filter(
        pk=call_id, status=Status.RUNNING, deadline=deadline
    )  # not another worker's start
    while timezone.now() < deadline:
        try:
            with transaction.atomic():
                lock_head()  # waits for the commit, if that is still under way
            if call := ours.first():
                transition(
                    call, Status.FAILED, actor=ACTOR, leaving=[Status.RUNNING], error=_NOT_SENT.as_json()
                )
            return
        except DatabaseError:
            time.sleep(0.2)
        finally:
            connection.close()
