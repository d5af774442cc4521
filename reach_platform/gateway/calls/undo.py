"""Asking to undo a write. The undo is a new call, through the same pipeline."""

from typing import Any
from uuid import UUID

from audit.actors import Actor
from audit.models import Kind
from probes.kinds.undo import Blocker
from reach_platform.accounts.models import Session, User
from reach_platform.gateway import deliveries
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.access.request import CallRequest, Undo
from reach_platform.gateway.calls import queries
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.claims import Subject
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call, Status, UndoRecord
from reach_platform.gateway.pipeline import repeats
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.state import record_event
from reach_platform.gateway.undo import availability


def undo_for_agent(session: Session, call_id: UUID, *, reason: str = "", **tracing: Any) -> Call | Problem:
    original = Call.objects.of_session(session).filter(pk=call_id).first()
    if original is None:
        return queries.NO_SUCH_CALL
    return identity_problem(session.key, session.user) or _undo(session, original, reason, None, tracing)


def undo_for_person(person: User, original: Call, *, reason: str) -> Call | Problem:
    """It runs as the write did: for the same user, under their grant and with their credential."""
    session = Session.objects.select_related("key__agent", "agent", "user__department").get(
        pk=original.session_id
    )
    session.client_ip = original.client_ip
    return _undo(session, original, reason, person, {})


def request_fields(original: Call, person: User | None) -> dict[str, Any] | Blocker:
    """The `action`, `params` and `undo` of the request that would put a write back."""
    ran = original.status == Status.SUCCEEDED or not original.write
    blocker = availability.blocker_of(original) if ran else Blocker.NOT_SUCCEEDED
    record = {} if blocker else UndoRecord.content_of(original.pk)
    if "restore" in record and original.action.probe.kind.undo_blocker(original.action.defined):
        return Blocker.OTHER_TARGET  # its action is no longer a write of that kind
    if not record:
        return blocker or Blocker.NOT_KEPT
    undo = Undo(
        original,
        "restore" in record,
        record.get("sensitive", original.sensitive),
        record.get("labels", []),
        "restore" in record or "expected" in record,
        person,
    )
    action, params = record.get("action", original.action_name), record.get("params", original.params)
    return {"action": action, "params": params, "undo": undo}


def _undo(
    session: Session, original: Call, reason: str, person: User | None, tracing: dict[str, Any]
) -> Call | Problem:
    actor = Actor.person(person).label if person else f"agent:{session.agent.slug}"
    # Before its record is looked for, which is gone once it has been undone.
    if earlier := repeats.undo_of(original):
        repeats.answer_with(earlier, session, Subject.UNDO, actor=actor)
        if not person:
            deliveries.expect(earlier)
        return earlier
    fields = request_fields(original, person)
    if isinstance(fields, Blocker):
        problem = availability.refusal(fields)
        record_event(original, Kind.UNDO_REFUSED, {"reason": reason, "error": problem.as_json()}, actor=actor)
        return problem
    answer = submit(CallRequest(session, reason=reason, **fields, **tracing))
    if isinstance(answer, Call) and not person:
        session_history.mark_calls(session, [answer])
    return answer
