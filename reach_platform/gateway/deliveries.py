"""Which `call.ended` and `plan.ended` events are owed to an agent. `jobs/send_events.py` posts them.

Work that may outlast its request is stored with its event, which is held back until the answer shows whether it is
owed. So a crash or an outage can cause a needless event, but cannot lose one.
"""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from reach_platform.gateway.broker import send_task
from reach_platform.gateway.models import Call, Delivery, Plan

_HELD_BACK_FOR = timedelta(seconds=60)  # longer than a request waits for a worker


def in_advance(work: Call | Plan) -> list[Delivery]:
    """To store in the commit that admits it."""
    if not work.agent.events:
        return []
    delivery = Delivery(
        agent=work.agent,
        call_id=work.pk if isinstance(work, Call) else None,
        plan_id=work.pk if isinstance(work, Plan) else None,
        status=Delivery.Status.WAITING,
        held_back=True,
        due_at=timezone.now() + _HELD_BACK_FOR,
    )
    return [delivery]


def answering(work: Call | Plan) -> None:
    """Before an agent is told of what it has asked for. Raises DatabaseError for a repeat, which it can ask again."""
    if not work.agent.events:
        return
    if work.repeated:
        expect(work)
        return
    with suppress(DatabaseError):  # it may run, so the caller must get its id
        expect(work)
        if work.has_ended and (needless := work.deliveries.filter(held_back=True)).exists():
            with transaction.atomic():
                _locked(work)  # a repeat may be asking for it just now
                needless.delete()


def expect(work: Call | Plan) -> None:
    """Before an agent is told that this is unfinished. Raises DatabaseError."""
    if work.has_ended or not work.agent.events:
        return
    with transaction.atomic():
        current = _locked(work)
        if not work.deliveries.exists():
            work.deliveries.create(agent=work.agent, status=Delivery.Status.WAITING)
        work.deliveries.filter(held_back=True).update(held_back=False, due_at=timezone.now())
        if current.has_ended:  # since the answer was read
            send_when_due(work.deliveries.filter(attempts=0))


def _locked(work: Call | Plan) -> Call | Plan:
    return type(work).objects.locked().only("status").get(pk=work.pk)


def ended(work: Call | Plan) -> None:
    """In the transaction that stores the outcome. A call that was `unknown` ends a second time."""
    waiting = work.deliveries.filter(status=Delivery.Status.WAITING)
    if work.deliveries.exists() and not waiting.exists():
        work.deliveries.create(agent=work.agent, status=Delivery.Status.WAITING)
    send_when_due(waiting)


def send_when_due(deliveries: QuerySet[Delivery]) -> None:
    for delivery_id in list(deliveries.values_list("pk", flat=True)):
        deliveries.filter(pk=delivery_id).update(status=Delivery.Status.PENDING)
        transaction.on_commit(partial(send_task, "reach.send_event", str(delivery_id)))


def send_again(delivery: Delivery) -> None:
    ended = Delivery.objects.filter(pk=delivery.pk).exclude(status=Delivery.Status.WAITING)
    ended.update(attempts=0, due_at=timezone.now())
    send_when_due(ended)
