"""A question that an agent puts to a person. It is an approval that guards no call: the answer is the point."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from approvals.models import Approval, QuorumRule
from audit.actors import Actor, acting_as
from audit.models import Kind
from audit.signing import sign
from probes.kinds.base import out_of_bounds
from probes.models import Probe
from probes.units import seconds
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models import Call
from reach_platform.gateway.state import record_event


def ask(call: Call, person: User) -> Approval:
    with transaction.atomic(), acting_as(Actor(f"agent:{call.agent.slug}")):
        call.question = question = Approval.objects.create(
            digest=sign("question", exact_json.canonical([str(call.id), call.params])),
            summary=f"Question from {call.agent} for {call.user}",
            requester=call.user,
            is_confirmation=person == call.user,
            expires_at=timezone.now() + timedelta(seconds=seconds(call.action.setting("approval_ttl"))),
        )
        question.ask([QuorumRule(grants.label(person), [person.pk], [], 1, confirms=person == call.user)])
        Call.objects.filter(pk=call.pk).update(question=question)
        record_event(call, Kind.QUESTION_CHANGED, {"status": "asked", "of": person.username}, actor="gateway")
    return question


def open_question(approval_id: str, probe: Probe, agent: Agent, user: User) -> Call:
    """The call that asked it. Raises ProbeError."""
    own = Call.objects.filter(question=UUID(approval_id), probe=probe, agent=agent, user=user)
    if asking := own.filter(question__status=Approval.Status.PENDING).first():
        return asking
    raise out_of_bounds("You have no open question with that id; it may have been answered.")


def record_change(asking: Call, body: dict[str, Any], *, actor: str) -> None:
    Call.objects.filter(pk=asking.pk).update(updated_at=timezone.now())
    record_event(asking, Kind.QUESTION_CHANGED, body, actor=actor)


def close(asking: Call, status: Approval.Status, *, actor: str) -> bool:
    """False if it had been answered or closed."""
    with transaction.atomic(), acting_as(Actor(actor)):
        question = Call.objects.locked().get(pk=asking.pk).question
        if question is None or question.status != Approval.Status.PENDING:
            return False
        question.close(status)
        record_change(asking, {"status": status}, actor=actor)
    return True


def withdraw(asking: Call, *, actor: str) -> bool:
    return close(asking, Approval.Status.CANCELLED, actor=actor)
