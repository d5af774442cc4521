"""A question that an agent puts to a person. It is an approval that guards no call: the answer is the point."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from approvals import voting
from approvals.models import Approval, Need, Review
from audit.actors import Actor, acting_as
from audit.models import Kind
from audit.signing import sign
from probes.kinds.base import out_of_bounds
from probes.models import Probe
from probes.units import seconds
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models import Call
from reach_platform.gateway.problems import Code, Problem
from reach_platform.gateway.transitions import note


def ask(call: Call, person: User) -> Approval:
    with transaction.atomic(), acting_as(Actor(f"agent:{call.agent.slug}")):
        call.question = question = Approval.objects.create(
            digest=sign("question", exact_json.canonical([str(call.id), call.params])),
            summary=f"Question from {call.agent} for {call.user}",
            requester=call.user,
            is_confirmation=person == call.user,
            expires_at=timezone.now() + timedelta(seconds=seconds(call.action.setting("approval_ttl"))),
        )
        question.ask([Need(grants.label(person), [person.pk], [], 1)])
        Call.objects.filter(pk=call.pk).update(question=question)
        note(call, Kind.QUESTION_CHANGED, {"status": "asked", "of": person.username}, actor="gateway")
    return question


def open_question(approval_id: str, probe: Probe, agent: Agent, user: User) -> Call:
    """The call that asked it. Raises ProbeError."""
    own = Call.objects.filter(question=UUID(approval_id), probe=probe, agent=agent, user=user)
    if asking := own.filter(question__status=Approval.Status.PENDING).first():
        return asking
    raise out_of_bounds("You have no open question with that id; it may have been answered.")


def _close(asking: Call, status: Approval.Status, *, actor: str) -> bool:
    with transaction.atomic(), acting_as(Actor(actor)):
        question = Call.objects.locked().get(pk=asking.pk).question
        if question is None or question.status != Approval.Status.PENDING:
            return False
        question.close(status)
        Call.objects.filter(pk=asking.pk).update(updated_at=timezone.now())
        note(asking, Kind.QUESTION_CHANGED, {"status": status}, actor=actor)
    return True


def withdraw(asking: Call, *, actor: str) -> bool:
    return _close(asking, Approval.Status.CANCELLED, actor=actor)


def expire_overdue(calls: Any) -> None:
    overdue = calls.filter(question__status=Approval.Status.PENDING, question__expires_at__lte=timezone.now())
    for asking in overdue.order_by():  # ordered, it may walk over every call
        _close(asking, Approval.Status.EXPIRED, actor="gateway")


def answer(
    asking: Call, *, reviewer: User, decision: Review.Decision, digest: str, comment: str
) -> Call | Problem:
    """With the call's row locked."""
    question, actor = asking.question, Actor.person(reviewer).label
    assert question
    if objection := voting.objection_to(question, reviewer=reviewer, digest=digest):
        problem = Problem(
            Code.STALE_APPROVAL if objection.stale else Code.PERMISSION_DENIED, objection.message
        )
        note(asking, Kind.REVIEW_REFUSED, {"decision": decision, "error": problem.as_json()}, actor=actor)
        return problem
    voting.vote(question, reviewer=reviewer, decision=decision, comment=comment)
    Call.objects.filter(pk=asking.pk).update(updated_at=timezone.now())
    note(asking, Kind.QUESTION_CHANGED, {"status": question.status, "comment": comment}, actor=actor)
    return asking
