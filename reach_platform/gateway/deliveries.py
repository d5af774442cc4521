"""Which `call.ended` and `plan.ended` events are owed to an agent. `jobs/send_events.py` posts them."""

import threading
import time
from contextlib import closing, suppress
from functools import partial

from django.db import DatabaseError, connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from probes.connections import retry_on_db_error
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.models import Call, Delivery, Plan

_LONGEST_OUTAGE = 600  # seconds


def expect(work: Call | Plan) -> None:
    """Before an agent is told that this is unfinished. It may run, so this must not fail the answer."""
    if not work.has_ended and work.agent.events:
        try:
            retry_on_db_error(partial(_expect, work))
        except DatabaseError:
            threading.Thread(target=_expect_later, args=[work], daemon=True).start()


def _expect_later(work: Call | Plan) -> None:
    """The agent has its answer and now waits for the event, so keep trying while the database is out."""
    until = time.monotonic() + _LONGEST_OUTAGE
    while time.monotonic() < until:
        with suppress(DatabaseError), closing(connection):
            _expect(work)
            return
        time.sleep(0.5)


def _expect(work: Call | Plan) -> None:
    with transaction.atomic():
        current = type(work).objects.locked().only("status").get(pk=work.pk)
        if not work.deliveries.exists():
            work.deliveries.create(agent=work.agent, status=Delivery.Status.WAITING)
            if current.has_ended:  # since the answer was read
                send_now(work.deliveries.all())


def ended(work: Call | Plan) -> None:
    """In the transaction that stores the outcome. A call that was `unknown` ends a second time."""
    waiting = work.deliveries.filter(status=Delivery.Status.WAITING)
    if work.deliveries.exists() and not waiting.exists():
        work.deliveries.create(agent=work.agent, status=Delivery.Status.WAITING)
    send_now(waiting)


def send_now(deliveries: QuerySet[Delivery]) -> None:
    for delivery_id in list(deliveries.values_list("pk", flat=True)):
        Delivery.objects.filter(pk=delivery_id).update(
            status=Delivery.Status.PENDING, attempts=0, due_at=timezone.now()
        )
        transaction.on_commit(partial(send_task, "reach.send_event", str(delivery_id)))
