"""A plan changes state only here, and never without its audit event. Callers hold the plan's lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.append import Claim
from audit.chain import commit, entry_of
from audit.models import Event, Kind
from audit.sql import Statement, db_uuid
from reach_platform.gateway import deliveries, notifications
from reach_platform.gateway.broker import enqueue_plan
from reach_platform.gateway.claims import Exclusive, PlanUnmoved, Subject
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call, Plan, PlanStatus, PlanStep
from reach_platform.gateway.state import ACTOR, redacted

_HAS_MOVED = (
    "SELECT id FROM gateway_plan WHERE id = %s AND NOT (status = 'running' AND round = %s AND ends_as = %s)"
)
_IS_MADE = "SELECT id FROM gateway_call WHERE id = %s"


def claims(plan: Plan, call: Call) -> tuple[Claim, ...]:
    """For one of its calls: no other worker has made it, and the plan is as it was read."""
    return (
        Exclusive(Statement(_IS_MADE, [db_uuid(call.pk)]), Subject.STATUS),
        PlanUnmoved(Statement(_HAS_MOVED, [db_uuid(plan.pk), plan.round, plan.ends_as])),
    )


@contextmanager
def locked(plan_id: UUID, actor: Actor | None = None) -> Iterator[Plan]:
    with transaction.atomic(), acting_as(actor or Actor(ACTOR)):
        yield Plan.objects.locked().get(pk=plan_id)


@contextmanager
def if_unmoved(plan: Plan) -> Iterator[bool]:
    """Takes its lock, and says whether it is still as it was read."""
    with locked(plan.pk) as current:
        yield (current.status, current.round, current.ends_as) == (plan.status, plan.round, plan.ends_as)


def record_event(plan: Plan, kind: Kind, body: dict[str, Any], *, actor: str = ACTOR) -> Event:
    about = {
        "call_id": str(plan.id),
        "trace_id": plan.trace_id,
        "user": plan.user.username,
        "agent": plan.agent.slug,
    }
    return commit(entry_of(kind, redacted(body, plan.redactor), actor=actor, **about))


def change(plan: Plan, kind: Kind, body: dict[str, Any], *, actor: str = ACTOR, **fields: Any) -> None:
    fields |= {"updated_at": timezone.now(), "deadline": None}
    for name, value in fields.items():
        setattr(plan, name, value)
    plan.save(update_fields=list(fields))
    record_event(plan, kind, {"status": plan.status} | body, actor=actor)


def of_step(problem: Problem, step: PlanStep) -> Problem:
    return replace(
        problem, message=f"Step {step.name}: {problem.message}", details=problem.details | {"step": step.name}
    )


def fail(plan: Plan, problem: Problem, ends_as: PlanStatus, *, actor: str = ACTOR) -> None:
    """No further step starts. One that has made no write ends here; a worker deals with the writes of any other."""
    if plan.approval and plan.approval.status == Approval.Status.PENDING:
        plan.approval.close(
            Approval.Status.EXPIRED if ends_as == PlanStatus.EXPIRED else Approval.Status.CANCELLED
        )
    error = problem.as_json()
    status = PlanStatus.RUNNING if plan.status == PlanStatus.PENDING_APPROVAL else plan.status
    change(
        plan,
        Kind.PLAN_FAILING,
        {"error": error},
        actor=actor,
        status=status,
        error=error,
        ends_as=ends_as.value,
    )
    # That event holds the audit log's lock, so no call of the plan can be starting now.
    if plan.calls.filter(write=True).exists():
        transaction.on_commit(partial(enqueue_plan, plan.pk))
    else:
        end(plan, ends_as, actor=actor)


def end(plan: Plan, status: PlanStatus, *, actor: str = ACTOR, **fields: Any) -> None:
    change(
        plan,
        Kind.PLAN_ENDED,
        {"error": fields.get("error", plan.error)},
        actor=actor,
        status=status.value,
        **fields,
    )
    deliveries.ended(plan)
    notifications.notify_requester(plan)
