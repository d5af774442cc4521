"""Plans of undos: of another plan's writes, or of all that an agent or a session wrote in a span of time."""

import secrets
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from audit.actors import Actor
from probes.kinds.undo import Blocker
from probes.models import Action
from reach_platform.accounts.models import Agent, Session, User
from reach_platform.gateway import deliveries, plan_state
from reach_platform.gateway.calls.undo import request_fields
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import OPEN_PLAN, Call, Plan, PlanStatus, PlanStep, Status
from reach_platform.gateway.plans import asking, queries, running
from reach_platform.gateway.undo import availability

MOST_WRITES = 200


def writes_of(owner: Agent | Session, since: datetime, until: datetime) -> QuerySet[Call]:
    """Those that took effect, or may have. Newest first, by when they ended."""
    calls = owner.calls.all() if isinstance(owner, Agent) else Call.objects.filter(session_id=owner.pk)
    ran = calls.filter(write=True, undoes=None, status__in=(Status.SUCCEEDED, Status.UNKNOWN))
    return ran.filter(updated_at__range=(since, until)).order_by("-updated_at")


def newest(writes: QuerySet[Call]) -> list[Call]:
    return list(writes.select_related("action__probe", "user").defer("result", "facts")[:MOST_WRITES])


def _step(plan: Plan, position: int, name: str, write: Call, session: Session | None) -> PlanStep:
    """Without a `session`, it runs as the write did."""
    step = PlanStep(
        plan=plan, position=position, name=name, undoes=write, user=write.user, action=write.action
    )
    step.session_id, step.client_ip = (
        (session.pk, session.client_ip) if session else (write.session_id, write.client_ip)
    )
    fields = request_fields(write, plan.asked_by)
    if isinstance(fields, Blocker):
        step.left_out = fields.value
    elif action := Action.objects.filter(name=fields["action"]).first():
        undo = fields["undo"]
        step.action, step.params, step.sensitive = action, fields["params"], undo.sensitive
        step.undo_kind = {key: getattr(undo, key) for key in ("restores", "labels", "sees_changes")}
    else:
        step.left_out = Blocker.NOT_DECLARED.value
    return step


def _draft(agent: Agent, user: User, reason: str, **fields: object) -> Plan:
    status, trace_id = PlanStatus.RUNNING.value, secrets.token_hex(16)
    return Plan(
        agent=agent, user=user, reason=reason, rolls_back=False, status=status, trace_id=trace_id, **fields
    )


def undo_writes(plan_id: UUID, agent: Agent, writes: list[Call], *, person: User, reason: str) -> Plan:
    """Those that cannot be undone are left out. Asking twice with one id makes one plan."""
    plan = _draft(agent, person, reason, id=plan_id, asked_by=person)
    plan.all_steps = [
        _step(plan, position, str(position + 1), write, None) for position, write in enumerate(writes)
    ]
    with transaction.atomic():
        Agent.objects.select_for_update(no_key=True).get(pk=agent.pk)
        if earlier := Plan.objects.filter(pk=plan_id).first():
            return earlier
        asking.store(plan, actor=Actor.person(person).label)
    running.advance(plan.pk, until_a_write=True)
    return plan


def _undo_plan(plan_id: UUID, session: Session | None, person: User | None, reason: str) -> Plan | Problem:
    with plan_state.locked(plan_id) as original:
        if earlier := original.undos.filter(status__in=(*OPEN_PLAN, PlanStatus.SUCCEEDED)).first():
            earlier.repeated = True
            return earlier
        if not original.has_ended:
            return Problem(
                Code.NOT_UNDOABLE, "This plan has not ended. Cancel it instead.", {"reason": "not_ended"}
            )
        writes = original.calls.filter(write=True, status=Status.SUCCEEDED, undone_by=None).in_bulk()
        made = [
            (step.name, writes[step.call_id])
            for step in reversed(original.all_steps)
            if step.call_id in writes
        ]
        plan = _draft(original.agent, person or original.user, reason, undoes=original, asked_by=person)
        plan.all_steps = [
            _step(plan, position, name, write, session) for position, (name, write) in enumerate(made)
        ]
        if not made:
            return availability.refusal(Blocker.NOTHING_CHANGED)
        # A write that must stay would be left without what it rests on.
        if blocked := next((step for step in plan.all_steps if step.left_out), None):
            return plan_state.of_step(availability.refusal(Blocker(blocked.left_out)), blocked)
        asking.store(plan, actor=Actor.person(person).label if person else f"agent:{plan.agent.slug}")
    return plan


def undo_for_agent(session: Session, plan_id: UUID, *, reason: str = "") -> Plan | Problem:
    if not queries.has(session, plan_id):
        return queries.NO_SUCH_PLAN
    plan = _undo_plan(plan_id, session, None, reason)
    if isinstance(plan, Problem):
        return plan
    if plan.repeated:
        deliveries.expect(plan)
        return plan
    return asking.start(plan, session)


def undo_for_person(person: User, original: Plan, *, reason: str) -> Plan | Problem:
    plan = _undo_plan(original.pk, None, person, reason)
    if isinstance(plan, Plan):
        running.advance(plan.pk, until_a_write=True)
    return plan
