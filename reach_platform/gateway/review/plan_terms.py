"""What a vote on a plan agrees to, who must vote, and whether its remaining steps could still be made."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.utils import timezone

from agent_reach import exact_json
from approvals.models import QuorumRule
from audit.signing import is_signed, sign
from probes.models import Action
from reach_platform.gateway import plan_state
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.checks import authorize
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import CallRequest, InPlan
from reach_platform.gateway.access.risk import judge
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Plan, PlanStep
from reach_platform.gateway.policy.approvers import ApprovalRequirements, requirements_for
from reach_platform.gateway.policy.reasons import Reason, reasons_of
from reach_platform.gateway.review import step_previews
from reach_platform.gateway.review.digest import configuration_terms, void_problem

Assess = Callable[[CallRequest], Assessment]


def _terms(step: PlanStep, action: Action) -> str:
    """`action` is the step's, or its undo's."""
    asked = [
        str(step.plan_id),
        str(step.call_id),
        step.position,
        step.user_id,
        action.pk,
        str(step.undoes_id),
    ]
    asked += [step.params, step.links, step.bounds, step.plan.rolls_back, action.undo]
    return exact_json.canonical({"step": asked} | configuration_terms(step.as_call(), action))


def seal(step: PlanStep, action: Action) -> str:
    return sign("step", _terms(step, action))


def is_sealed(step: PlanStep, action: Action, sealed: str) -> bool:
    return is_signed("step", _terms(step, action), sealed)


def digest_of(plan: Plan) -> str:
    seals = [[step.terms, step.undo_terms, (step.preview or {}).get("seal")] for step in plan.live_steps]
    return sign("approval", exact_json.canonical([str(plan.pk), plan.round, seals]))


def requirements_of(
    step: PlanStep, action: Action, reasons: list[Reason], waited: timedelta
) -> ApprovalRequirements:
    found = requirements_for(action, step.user, reasons, waited=waited)
    needs = [need if need.confirms else replace(need, excluding=[step.user_id]) for need in found.needs]
    return replace(found, needs=needs)


def each_requirement(plan: Plan, steps: list[PlanStep], waited: timedelta) -> Iterator[ApprovalRequirements]:
    """Steps that are alike are worked out once."""
    known: dict[str, ApprovalRequirements] = {}
    for step in steps:
        reasons = reasons_of(step)
        name = repr([step.action_id, step.user_id, [replace(reason, why="") for reason in reasons]])
        if name not in known:
            known[name] = requirements_of(step, step.action, reasons, waited)
        yield known[name]


def requirements(plan: Plan, waited: timedelta) -> ApprovalRequirements:
    """Everyone that any step needs."""
    each, needs = list(each_requirement(plan, plan.decided_steps, waited)), list[QuorumRule]()
    for need in (need for one in each for need in one.needs):
        if need not in needs:
            needs.append(need)
    return ApprovalRequirements(needs, min(filter(None, (one.escalates_after for one in each)), default=None))


def refresh_approvers(plan: Plan) -> None:
    if plan.approval:
        requirements(plan, timezone.now() - plan.created_at).address(plan.approval, asked_at=plan.created_at)


def without_facts(config: Config) -> Assess:
    """It sends nothing."""

    def assess(request: CallRequest) -> Assessment:
        found = authorize(config, request)
        assert isinstance(found, Assessment)
        return judge(found)

    return assess


def _at_bounds(step: PlanStep) -> dict[str, Any]:
    declared = step.action.parameters["properties"]
    as_text = {
        name
        for name, schema in declared.items()
        if isinstance(schema, dict) and schema.get("type") == "string"
    }
    return {
        name: str(most) if name in as_text else most
        for name, most in step.bounds.items()
        if name in step.unknown
    }


def _assess_step(in_plan: InPlan, assess: Assess) -> Assessment:
    """An amount is taken to be as high as its bound allows, unless that would be refused. Its turn decides then."""
    step = in_plan.step
    if highest := _at_bounds(step):
        others = replace(in_plan, unknown=tuple(name for name in step.unknown if name not in highest))
        found = assess(CallRequest.of_step(others, params=step.params | highest, dry_run="step"))
        if not found.problem:
            return found
    return assess(CallRequest.of_step(in_plan, dry_run="step"))


def assess_steps(steps: list[PlanStep], assess: Assess) -> list[Assessment] | Problem:
    """Each as if those before it had been made."""
    found, changed = list[Assessment](), frozenset[str]()
    for step in steps:
        earlier = tuple(one.context for one in found if one.context)
        one = _assess_step(InPlan(step, unknown=step.unknown, earlier=earlier, changed=changed), assess)
        if one.problem:
            return plan_state.of_step(one.problem, step)
        found.append(one)
        changed |= {step_previews.record_changed_by(step)}
    return found


def void_of(today: Config, plan: Plan) -> Problem | None:
    """For a plan that waits: why the steps that people would agree to can no longer be made."""
    rest = [step for step in plan.live_steps if step.round == plan.round]
    found = assess_steps(rest, without_facts(today))
    if isinstance(found, Problem):
        return found
    changed = (
        step for step, one in zip(rest, found, strict=True) if not is_sealed(step, one.action, step.terms)
    )
    return next((plan_state.of_step(void_problem(step.action.name), step) for step in changed), None)
