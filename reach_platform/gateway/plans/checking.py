"""Checking all of a plan's remaining steps on fresh facts, and putting them before people if any needs that."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from agent_reach import ProbeError
from approvals.models import Approval
from audit.models import Kind
from probes import expressions
from probes.expressions import ExpressionError
from probes.kinds.undo import Blocker
from probes.parameters import fit_params
from reach_platform.accounts.models import Session
from reach_platform.gateway import notifications, plan_state
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.request import CallRequest, InPlan, Undo
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call, Plan, PlanStatus, PlanStep
from reach_platform.gateway.pipeline.attempt import Progress
from reach_platform.gateway.pipeline.ledger import PASSING_CODES
from reach_platform.gateway.pipeline.run import run
from reach_platform.gateway.plans import links
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.policy.reasons import as_stored, merged, reasons_of
from reach_platform.gateway.review import plan_terms, step_previews
from reach_platform.gateway.review.digest import approval_deadline
from reach_platform.gateway.summaries import plan_summary
from reach_platform.gateway.undo import availability

_CHECKED = (
    *("params", "sensitive", "round", "digest", "terms", "target", "holds", "held_for", "context", "preview"),
    *("undo_blocker", "undo_terms", "undo_holds"),
)


def is_exposed(session: Session) -> bool:
    return session_history.UNTRUSTED in session_history.labels_of(session)


def with_facts(request: CallRequest) -> Assessment:
    assert request.in_plan
    found = run(request, Progress(request.in_plan.step.call_id))
    assert isinstance(found, Assessment)
    return found


def check_rest(plan: Plan, rest: list[PlanStep], made: Mapping[str, Call]) -> Problem | None:
    """Before its first write, and whenever a step is not what people saw. Gives what keeps the plan from going on."""
    if not plan.round:
        plan.is_exposed = is_exposed(Session.objects.get(pk=rest[0].session_id))
    for step in rest:
        step.params, fault = links.fill(step, made)
        if fault:
            return plan_state.of_step(fault, step)
    found = plan_terms.assess_steps(rest, with_facts)
    if isinstance(found, Problem):
        return found
    for step, one in zip(rest, found, strict=True):
        _note(step, one)
    needs_people = bool(plan.approval_id) or any(step.holds for step in rest)
    if needs_people and (problem := _prepare(plan, rest)):
        return problem
    with plan_state.if_unmoved(plan) as is_unmoved:
        if is_unmoved:
            _store(plan, rest, found, needs_people=needs_people)
    return None


def is_passing(plan: Plan, problem: Problem) -> bool:
    """Whether the agent can put this right and ask again, with the same idempotency key."""
    return not plan.round and problem.code in PASSING_CODES


def _note(step: PlanStep, found: Assessment) -> None:
    assert found.decision
    step.action, step.target = found.action, "" if step.unknown else found.target
    step.holds = as_stored(
        merged(reasons_of(step), found.decision.reasons)
    )  # what held it once still holds it
    step.held_for = [one for one in found.provenance.held_for if one["param"] in step.params] or None
    step.context, step.terms = found.as_context(), plan_terms.seal(step, found.action)


def _prepare(plan: Plan, rest: list[PlanStep]) -> Problem | None:
    """What people are shown beside the parameters."""
    writes, today = [step for step in rest if step.action.is_write], config.latest()
    for step in writes:
        # An earlier write may yet make what a later one needs.
        if (problem := step_previews.take(step)) and step is writes[0]:
            return plan_state.of_step(problem, step)
    for step in plan.live_steps:
        if step.action.is_write and not step.undoes_id and (step in rest or not step.undo_terms):
            _check_undo(step, today)
    return None


def _undo_request(step: PlanStep) -> CallRequest:
    """With the values that the step's own parameters give. The others are known only once it has run."""
    action, params = step.action, dict[str, Any]()
    declared = action.undo["params"] if action.undo else {}
    for name, text in declared.items():
        try:
            params[name] = expressions.evaluate(text, {"params": step.params})
        except (ExpressionError, ProbeError):
            continue
    unknown = tuple(name for name in declared if name not in params) if action.undo else step.unknown
    undo = Undo(step.as_call(), not action.undo, step.sensitive, [], not action.undo or action.has_snapshot)
    in_plan = InPlan(step, rolls_back=True, unknown=unknown)
    if not action.undo:
        return CallRequest.of_step(in_plan, undo=undo, dry_run="step")
    inverse = config.latest().action(step.plan.agent, action.undo["action"])
    params = fit_params(inverse.parameters, params) if inverse else params
    return CallRequest.of_step(
        in_plan, action=action.undo["action"], params=params, undo=undo, dry_run="step"
    )


def _check_undo(step: PlanStep, today: config.Config) -> None:
    call = step.as_call()
    call.undo_blocker = ""
    if not step.unknown:
        availability.predict_blocker(call)
    step.undo_blocker, step.undo_terms, step.undo_holds = availability.blocker_of(call) or "", "", []
    if step.undo_blocker:
        return
    found = plan_terms.without_facts(today)(_undo_request(step))
    if found.problem or not found.decision:
        step.undo_blocker = Blocker.NOT_ALLOWED.value
    else:
        step.undo_terms, step.undo_holds = (
            plan_terms.seal(step, found.action),
            as_stored(found.decision.reasons),
        )


def _store(plan: Plan, rest: list[PlanStep], found: list[Assessment], *, needs_people: bool) -> None:
    plan.round += 1
    for step in rest:
        step.round = plan.round
    body: dict[str, Any] = {"round": plan.round}
    if needs_people:
        approval = _ask_people(plan)
        body |= {
            "approval": str(approval.id),
            "digest": approval.digest,
            "expires": approval.expires_at.isoformat(),
        }
        for step in rest:
            step.digest = approval.digest
    for step in plan.live_steps:
        step.save(update_fields=_CHECKED if step in rest else _CHECKED[-3:])
    body["steps"] = [_as_event(step, one) for step, one in zip(rest, found, strict=True)]
    status = PlanStatus.PENDING_APPROVAL if needs_people else PlanStatus.RUNNING
    fields = {name: getattr(plan, name) for name in ("round", "approval", "is_exposed")}
    plan_state.change(plan, Kind.PLAN_CHECKED, body, status=status.value, **fields)
    if needs_people:
        notifications.notify_approvers(plan)


def _as_event(step: PlanStep, found: Assessment) -> dict[str, Any]:
    return {
        "id": step.name,
        "params": step.as_call().redactor(step.params),
        "holds": [reason.why for reason in reasons_of(step)],
        "rules": found.matched_rules,
        "preview": (step.preview or {}).get("seal"),
        "undo": step.undo_blocker or [hold["why"] for hold in step.undo_holds],
    }


def _ask_people(plan: Plan) -> Approval:
    digest, expires_at = plan_terms.digest_of(plan), min(map(approval_deadline, plan.actions))
    if plan.approval:
        plan.approval.refresh_from_db()
        plan.approval.expires_at = max(plan.approval.expires_at, expires_at)
        plan.approval.reopen(digest)
    else:
        plan.approval = Approval.objects.create(
            digest=digest,
            summary=plan_summary(plan),
            requester=plan.user,
            asked_by=plan.asked_by,
            is_confirmation=plan_terms.requirements(plan, timedelta(0)).is_confirmation,
            expires_at=expires_at,
        )
    plan_terms.refresh_approvers(plan)
    return plan.approval
