"""Answering a request that repeats an earlier call with that call, so that nothing runs twice."""

from audit.models import Kind
from audit.sql.statements import Statement, all_hold, make
from probes.parameters import normalize_params
from reach_platform.gateway import locks
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.calls import config_cache, idempotency
from reach_platform.gateway.calls.call_request import CallRequest, refuse
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import engine, session_history
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.state import record_event


def _may_wait(decision: Decision) -> bool:
    action, policies = decision.action, engine.policies_at(decision.resolved.revision)
    return bool(action.is_write or action.setting("slow") or engine.may_hold(policies, action))


def _goes_by_content(decision: Decision) -> bool:
    return not decision.problem and _may_wait(decision)


def no_repeat_condition(request: CallRequest, decision: Decision) -> list[Statement]:
    """SQL that is true only where `find_repeat` would find nothing. Twins that arrive together share its locks."""
    session, key = request.session, request.idempotency_key
    conditions = [idempotency.new_key_condition(session, key)] if key else []
    if _goes_by_content(decision):
        asked = fingerprint(request.action, request.params)
        conditions.append(idempotency.new_content_condition(session, decision.action, asked))
    return conditions


def find_repeat(request: CallRequest, decision: Decision) -> Call | Problem | None:
    """In a transaction: the earlier call that this one repeats, by its idempotency key or by its content."""
    if request.undo:
        locks.hold(f"undo:{request.undo.original.id}")
        return repeat_of_undo(request)
    if all_hold(no_repeat_condition(request, decision)):
        return None
    if request.idempotency_key and (answer := repeat_of_key(request)):
        return answer
    keyed = bool(request.idempotency_key) and not decision.action.probe.kind.collapses_for
    asked = fingerprint(request.action, request.params)
    if _goes_by_content(decision) and (
        earlier := idempotency.by_content(
            request.session, decision.action, asked, keyed=keyed, again=request.again
        )
    ):
        for change in idempotency.remembering_key(request.session, request.idempotency_key, earlier):
            make(change)
        return _repeated(request, earlier, "same action and parameters")
    return None


def repeat_of_key(request: CallRequest) -> Call | Problem | None:
    earlier = idempotency.by_key(request.session, request.idempotency_key)
    if earlier is None:
        return None
    if problem := identity_problem(request.session.key, request.session.user):
        return refuse(request, problem, None)
    asked = fingerprint(request.action, normalize_params(earlier.action.parameters, request.params))
    if asked not in (earlier.fingerprint, earlier.edited_fingerprint):
        message = "This Idempotency-Key was used for a different call. Use a new key for a new call."
        return refuse(
            request, Problem(Code.IDEMPOTENCY_MISMATCH, message, {"call_id": str(earlier.id)}), None
        )
    return _repeated(request, earlier, "idempotency key")


def repeat_of_undo(request: CallRequest) -> Call | None:
    earlier = request.undo and idempotency.undo_of(request.undo.original)
    return _repeated(request, earlier, "the call that it undoes") if earlier else None


def _repeated(request: CallRequest, earlier: Call, how: str) -> Call:
    config_cache.require_fresh(request.session)
    session_history.mark_calls(request.session, [earlier])
    record_event(earlier, Kind.CALL_REPEATED, {"recognised_by": how}, actor=request.actor)
    earlier.repeated = True
    return earlier
