"""Which `call.ended` events are owed to an agent. `jobs/send_events.py` posts them."""

from contextlib import suppress
from functools import partial

from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from probes.connections import retry_on_db_error
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.models import UNFINISHED, Call, Delivery


def expect(call: Call) -> None:
    """Before an agent is told that its call is unfinished. The call may run, so this must not fail the answer."""
    if call.status in UNFINISHED and call.agent.events:
        with suppress(DatabaseError):
            retry_on_db_error(partial(_expect, call))


def _expect(call: Call) -> None:
    with transaction.atomic():
        status = Call.objects.locked().filter(pk=call.pk).values_list("status", flat=True).get()
        if not call.deliveries.exists():
            Delivery.objects.create(call=call, agent=call.agent, status=Delivery.Status.WAITING)
            if status not in UNFINISHED:  # it has ended since the answer was read
                send_now(call.deliveries.all())


def call_ended(call: Call) -> None:
    """In the transaction that stores the outcome. A call that was `unknown` ends a second time."""
    waiting = call.deliveries.filter(status=Delivery.Status.WAITING)
    if call.deliveries.exists() and not waiting.exists():
        Delivery.objects.create(call=call, agent=call.agent, status=Delivery.Status.WAITING)
    send_now(waiting)


def send_now(deliveries: QuerySet[Delivery]) -> None:
    for delivery_id in list(deliveries.values_list("pk", flat=True)):
        Delivery.objects.filter(pk=delivery_id).update(
            status=Delivery.Status.PENDING, attempts=0, due_at=timezone.now()
        )
        transaction.on_commit(partial(send_task, "reach.send_event", str(delivery_id)))
