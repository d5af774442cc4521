"""Answering a request that repeats an earlier call with that call, so that nothing runs twice."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from audit.append import Entry, first_conflict
from audit.chain import commit
from audit.models import Kind
from audit.sql import Statement, db_time, db_uuid, insert, placeholders
from probes.parameters import normalize_params
from reach_platform.accounts.models import Session
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.claims import Exclusive, Subject
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint, sha256_of
from reach_platform.gateway.models import Call, IdempotencyKey, Status
from reach_platform.gateway.policy import engine, session_history
from reach_platform.gateway.policy.reasons import Cause, reasons_of
from reach_platform.gateway.review.digest import digest_matches
from reach_platform.gateway.sources.checked import checked_values
from reach_platform.gateway.state import event_of

SUBJECTS = (Subject.IDEMPOTENCY_KEY, Subject.TWIN, Subject.UNDO)

_HAS_KEY = "SELECT call_id FROM gateway_idempotencykey WHERE digest = %s"
# After an undo that was rejected or failed, another can be asked for.
_UNDOES = """SELECT id FROM gateway_call WHERE undoes_id = %s
    AND status IN ('pending_approval', 'queued', 'running', 'succeeded', 'unknown') LIMIT 1"""
# The `+ 0` keeps the planner on the fingerprints' indexes.
_TWIN = """SELECT id FROM gateway_call call
    WHERE (fingerprint = %s OR edited_fingerprint = %s AND edited_fingerprint > '')
    AND user_id + 0 = %s AND agent_id + 0 = %s AND ({is_same}) {others} ORDER BY created_at DESC LIMIT 1"""
_AWAITS_PEOPLE = """status = 'unknown' OR status IN ('queued', 'running') AND approval_id IS NOT NULL OR EXISTS (
    SELECT 1 FROM approvals_approval
    WHERE id = coalesce(call.question_id, call.approval_id) AND status = 'pending' AND expires_at > %s
)"""
_IS_ON_WORKER = " OR status = 'queued' OR status = 'running' AND on_worker"
_IS_RECENT = (
    " OR status IN ('queued', 'running') OR status = 'succeeded' AND updated_at >= %s AND undone_by IS NULL"
)


def _key_digest(request: CallRequest) -> str:
    return sha256_of([request.session.agent_id, request.session.user_id, request.idempotency_key])


def not_undone(original: Call) -> Exclusive:
    return Exclusive(Statement(_UNDOES, [db_uuid(original.pk)]), Subject.UNDO)


def undo_of(original: Call) -> Call | None:
    """The one that has run, or still may."""
    undone = first_conflict([not_undone(original)])
    return Call.objects.get(pk=UUID(undone.holder)) if undone else None


def named_claims(request: CallRequest) -> tuple[Exclusive, ...]:
    """Those that hold whatever becomes of the request: it names what it would repeat."""
    if request.undo and not request.dry_run:
        return (not_undone(request.undo.original),)
    if request.idempotency_key and not request.dry_run:
        return (Exclusive(Statement(_HAS_KEY, [_key_digest(request)]), Subject.IDEMPOTENCY_KEY),)
    return ()


def claims(found: Assessment, call: Call, *, not_twins: Collection[UUID]) -> tuple[Exclusive, ...]:
    request, action = found.request, found.action
    may_last = action.is_write or action.setting("slow") or engine.may_hold(found.config.policies, action)
    if (
        found.problem
        or request.undo
        or request.in_plan
        or request.dry_run
        or not (may_last or checked_values(action, found.params))
    ):
        return named_claims(request)
    return *named_claims(request), _no_twin(found, call, not_twins)


def _no_twin(found: Assessment, call: Call, not_twins: Collection[UUID]) -> Exclusive:
    request, action, session, now = found.request, found.action, found.request.session, timezone.now()
    values: list[Any] = [call.fingerprint, call.fingerprint, session.user_id, session.agent_id, db_time(now)]
    is_same, others = _AWAITS_PEOPLE, ""
    if action.setting("slow") and not action.is_write:
        is_same += _IS_ON_WORKER
    is_meant = request.again or (request.idempotency_key and not action.probe.kind.collapses_for)
    if action.is_write and action.dedupe_seconds and not is_meant:
        is_same += _IS_RECENT
        values.append(db_time(now - timedelta(seconds=action.dedupe_seconds)))
    if action.probe.kind.keeps_sessions:
        others += " AND session_id = %s"
        values.append(db_uuid(session.pk))
    if not_twins:
        others += f" AND id NOT IN ({placeholders(not_twins)})"
        values += map(db_uuid, not_twins)
    return Exclusive(Statement(_TWIN.format(is_same=is_same, others=others), values), Subject.TWIN)


def is_twin(request: CallRequest, earlier: Call) -> bool:
    """What the claim's SQL cannot tell."""
    if earlier.status == Status.PENDING_APPROVAL and not digest_matches(earlier, earlier.action):
        return False  # a change of configuration has voided it, so it must not swallow its replacement
    was_again = any(reason.cause == Cause.AGAIN for reason in reasons_of(earlier))
    return was_again or not request.again or earlier.status == Status.UNKNOWN


def mismatch(request: CallRequest, earlier: Call) -> Problem | None:
    """For a request with the idempotency key of `earlier`."""
    asked = fingerprint(request.action, normalize_params(earlier.action.parameters, request.params))
    if asked in (earlier.fingerprint, earlier.edited_fingerprint):
        return None
    message = "This Idempotency-Key was used for a different call. Use a new key for a new call."
    return Problem(Code.IDEMPOTENCY_MISMATCH, message, {"call_id": str(earlier.id)})


def giving_key(request: CallRequest, call: Call) -> tuple[Statement, ...]:
    """Several keys can lead to one call, since a twin joins it whatever its key."""
    if not request.idempotency_key:
        return ()
    digest = _key_digest(request)
    row = insert(IdempotencyKey(pk=digest, call_id=call.pk))
    return (Statement(f"{row.sql} AND NOT EXISTS ({_HAS_KEY})", [*row.values, digest]),)


def answer_with(
    earlier: Call, session: Session, subject: Subject, *, actor: str, changes: tuple[Statement, ...] = ()
) -> Call:
    session_history.mark_calls(session, [earlier])
    commit(
        Entry(changes=changes)
        + event_of(earlier, Kind.CALL_REPEATED, {"recognised_by": subject.value}, actor=actor)
    )
    earlier.repeated = True
    return earlier
