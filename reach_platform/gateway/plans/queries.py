"""What an agent can do with the plans that it made for its user."""

from functools import partial
from uuid import UUID

from audit.actors import Actor
from reach_platform.accounts.models import Session
from reach_platform.gateway import waiting
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Plan, PlanStatus
from reach_platform.gateway.review import plan_decisions

NO_SUCH_PLAN = Problem(Code.NOT_FOUND, "There is no such plan for this agent and user.")


def _read(session: Session, plan_id: UUID) -> Plan | None:
    plans = Plan.objects.of_session(session).filter(pk=plan_id)
    plan_decisions.expire_overdue(plans)
    return plans.select_related("approval", "agent").first()


def fetch(session: Session, plan_id: UUID, *, wait: float = 0) -> Plan | Problem:
    """The door may repeat the whole request."""
    read, poll = partial(_read, session, plan_id), waiting.long_poll.get()
    return (
        waiting.read_when_settled(plan_id, read, lambda plan: not plan.has_ended, wait, poll) or NO_SUCH_PLAN
    )


def await_worker(session: Session, plan_id: UUID, *, waits: bool = True) -> Plan:
    """For a while, and not for people."""
    read, seconds = partial(_read, session, plan_id), waiting.LONGEST_WAIT * waits
    plan = waiting.read_when_settled(plan_id, read, lambda plan: plan.status == PlanStatus.RUNNING, seconds)
    assert plan
    return plan


def has(session: Session, plan_id: UUID) -> bool:
    return Plan.objects.of_session(session).filter(pk=plan_id).exists()


def cancel(session: Session, plan_id: UUID) -> Plan | Problem:
    if not has(session, plan_id):
        return NO_SUCH_PLAN
    return plan_decisions.cancel(plan_id, actor=Actor(f"agent:{session.agent.slug}"))
