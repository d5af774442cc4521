"""Answering a request that repeats an earlier call with that call, so that nothing runs twice."""

from audit.models import Kind
from probes.parameters import normalize_params
from reach_platform.accounts.models import User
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


def may_wait(decision: Decision) -> bool:
    action, policies = decision.action, engine.policies_at(decision.resolved.revision)
    return bool(action.is_write or action.setting("slow") or engine.may_hold(policies, action))


def find_repeat(request: CallRequest, decision: Decision) -> Call | Problem | None:
    """The earlier call that this one repeats, by its idempotency key or by its content."""
    if request.undo:
        locks.hold(f"undo:{request.undo.original.id}")
        return repeat_of_undo(request)
    by_content = not decision.problem and may_wait(decision)
    if not (by_content or request.idempotency_key):
        return None
    # Twins that arrive together take turns here, so the second sees the first.
    User.objects.select_for_update(no_key=True).filter(pk=request.session.user_id).values("pk").get()
    if request.idempotency_key and (answer := repeat_of_key(request)):
        return answer
    keyed = bool(request.idempotency_key) and not decision.action.probe.kind.collapses_for
    asked = fingerprint(request.action, request.params)
    if by_content and (
        earlier := idempotency.by_content(request.session, decision.action, asked, keyed=keyed)
    ):
        idempotency.remember_key(request.session, request.idempotency_key, earlier)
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
    return earlier
