"""Undoing all that an agent or a session wrote in a span of time: the plan, the calls, and their order."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.kinds.undo import Blocker
from reach_platform.accounts.models import Agent, Session
from reach_platform.gateway.broker import enqueue
from reach_platform.gateway.calls.undo import undo_for_person
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import CANCELLABLE, UNFINISHED, Call, Status, UndoBatch
from reach_platform.gateway.review import decisions
from reach_platform.gateway.undo import availability

MOST_WRITES = 200
_STOPPED = "An earlier step of this bulk undo did not succeed, so this one did not run."


@dataclass(frozen=True)
class Step:
    write: Call
    blocker: Blocker | None


def writes_of(owner: Agent | Session, since: datetime, until: datetime) -> QuerySet[Call]:
    """Those that took effect, or may have. Newest first, by when they ended."""
    calls = owner.calls.all() if isinstance(owner, Agent) else Call.objects.filter(session_id=owner.pk)
    ran = calls.filter(write=True, undoes=None, status__in=(Status.SUCCEEDED, Status.UNKNOWN))
    return ran.filter(updated_at__range=(since, until)).order_by("-updated_at")


def plan(writes: QuerySet[Call]) -> list[Step]:
    newest = writes.select_related("action__probe", "user").defer("result", "facts")[:MOST_WRITES]
    return [Step(write, availability.blocker_of(write)) for write in newest]


def start(batch: UndoBatch, steps: list[Step]) -> None:
    """Makes a call for each step that can be undone, and stops at the first that is refused."""
    batch.plan = [
        {"call": str(step.write.pk), "blocker": step.blocker and step.blocker.value} for step in steps
    ]
    with transaction.atomic():
        batch.save(force_insert=True)
        body = {"batch": str(batch.pk), "reason": batch.reason, "plan": batch.plan}
        record(
            Kind.UNDO_BATCH_STARTED, body, actor=Actor.person(batch.asked_by).label, agent=batch.agent.slug
        )
    for step, entry in zip(steps, batch.plan, strict=True):
        if step.blocker:
            continue
        answer = undo_for_person(batch.asked_by, step.write, reason=batch.reason, batch=batch)
        if isinstance(answer, Problem) or (answer.batch_id != batch.pk and answer.status != Status.SUCCEEDED):
            entry["refusal"] = (
                answer.message if isinstance(answer, Problem) else "Another undo of this call is under way."
            )
            batch.save(update_fields=["plan"])
            break
        if answer.status not in (*UNFINISHED, Status.SUCCEEDED):
            break
    advance(batch.pk)


def next_in(batch_id: UUID) -> Call | None:
    """The call whose turn it is, or at which the batch has stopped."""
    return Call.objects.filter(batch=batch_id).exclude(status=Status.SUCCEEDED).order_by("created_at").first()


def advance(batch_id: UUID) -> None:
    """Safe to repeat. It lets the next call run, and cancels every call after one that did not succeed."""
    if (following := next_in(batch_id)) and following.status == Status.QUEUED:
        enqueue(following.pk)
    calls = Call.objects.filter(batch=batch_id).order_by("created_at")
    if stopped := calls.exclude(status__in=(*UNFINISHED, Status.SUCCEEDED)).first():
        later = calls.filter(status__in=CANCELLABLE, created_at__gt=stopped.created_at)
        for call_id in list(later.values_list("pk", flat=True)):
            decisions.cancel(call_id=call_id, actor=Actor("gateway"), why=_STOPPED)
