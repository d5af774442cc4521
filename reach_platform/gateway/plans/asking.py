"""Taking a plan in: its shape, the checks that send nothing, repeats, and its start."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, transaction
from django.db.models import Q
from django.utils import timezone

from audit import telemetry
from audit.chain import lock_head, record
from audit.models import Kind
from probes.parameters import normalize_params
from reach_platform.accounts.models import Session
from reach_platform.gateway import deliveries, plan_state, tracing
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.fingerprints import fingerprint, sha256_of
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import OPEN_PLAN, Delivery, Plan, PlanStatus, PlanStep
from reach_platform.gateway.pipeline.ledger import PASSING_CODES
from reach_platform.gateway.plans import checking, links, queries, running
from reach_platform.gateway.review import amounts, plan_terms, step_amounts
from reach_platform.runtime.log_format import traced

MOST_STEPS = 100
_STEP_KEYS = {"id": str, "action": str, "params": dict, "from": dict, "at_most": dict}


@dataclass(frozen=True)
class PlanRequest:
    session: Session
    steps: list[Any]
    on_failure: str = "undo"
    reason: str = ""
    utterance: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    parent_span: str = ""
    sampled: bool = True
    waits: bool = True


def _invalid(step: str, message: str, code: Code = Code.INVALID_PARAMS) -> Problem:
    return Problem(code, f"Step {step}: {message}", {"step": step})


def _shape_fault(given: Any, earlier: list[str]) -> str:
    if not isinstance(given, dict) or not {"id", "action"} <= given.keys():
        return "it must be an object with an `id` and an `action`."
    for key, value in given.items():
        if key not in _STEP_KEYS:
            return f"`{key[:64]}` is unknown. A step has {', '.join(_STEP_KEYS)}."
        if not isinstance(value, _STEP_KEYS[key]) and (value is not None or _STEP_KEYS[key] is str):
            return f"`{key}` must be {'text' if _STEP_KEYS[key] is str else 'an object'}."
    if not re.fullmatch(links.STEP_ID, given["id"]):
        return "its id must be 1 to 64 letters, digits, `_` or `-`."
    if given["id"] in earlier:
        return "an earlier step has the same id."
    if len(earlier) >= MOST_STEPS:
        return f"a plan has at most {MOST_STEPS} steps."
    return ""


def _link_fault(step: PlanStep, earlier: list[str]) -> str:
    for name, link in step.links.items():
        if name not in step.action.parameters["properties"]:
            return f"`from` names {name[:64]!r}, which is not a parameter."
        if name in step.params:
            return f"{name} is in both `params` and `from`."
        if not (isinstance(link, str) and len(link) <= 500 and re.fullmatch(links.LINK, link)):
            return f"`from.{name}` must be a step's id and a path in its result, such as order.total."
        if links.parts_of(link)[0] not in earlier:
            return f"`from.{name}` names {links.parts_of(link)[0]}, which is not an earlier step."
    for name, most in step.bounds.items():
        if name not in (*step.links, *step.params):
            return f"`at_most` names {name[:64]!r}, which is in neither `params` nor `from`."
        if not amounts.is_cap(most, like=most):
            return f"`at_most.{name}` must be an amount of zero or more."
    return ""


def _steps_of(plan: Plan, request: PlanRequest, today: config.Config) -> list[PlanStep] | Problem:
    session, steps = request.session, list[PlanStep]()
    for position, given in enumerate(request.steps):
        earlier, name = [step.name for step in steps], given.get("id") if isinstance(given, dict) else None
        name = name if isinstance(name, str) and re.fullmatch(links.STEP_ID, name) else str(position + 1)
        if fault := _shape_fault(given, earlier):
            return _invalid(name, fault)
        if (action := today.action(session.agent, given["action"])) is None:
            return _invalid(name, UNKNOWN_ACTION.message, Code.UNKNOWN_ACTION)
        step = PlanStep(
            plan=plan, position=position, name=name, action=action, session=session, user=session.user
        )
        step.client_ip, step.bounds = session.client_ip, given.get("at_most") or {}
        step.params, step.links = (
            normalize_params(action.parameters, given.get("params") or {}),
            given.get("from") or {},
        )
        # Permission comes first, so that an error does not describe an action to someone without it.
        if today.may_call(session.user, action) and (fault := _link_fault(step, earlier)):
            return _invalid(name, fault)
        steps.append(step)
    return steps or Problem(Code.INVALID_PARAMS, "A plan needs at least one step.")


def _amount_problem(steps: list[PlanStep], found: list[Assessment]) -> Problem | None:
    """What leading reads give is known when people decide, and needs no bound."""
    leading = 0
    while leading < len(steps) and not (steps[leading].action.is_write or found[leading].requirements):
        leading += 1
    known = {step.name for step in steps[:leading]}
    for step in steps:
        later = {name: link for name, link in step.links.items() if links.parts_of(link)[0] not in known}
        if problem := step_amounts.missing_bound(step, later) or step_amounts.broken_bound(step, step.params):
            return plan_state.of_step(problem, step)
    return None


def _draft(request: PlanRequest, today: config.Config) -> Plan | Problem:
    session = request.session
    plan = Plan(
        trace_id=request.trace_id,
        agent=session.agent,
        user=session.user,
        reason=request.reason,
        utterance=request.utterance,
        metadata=request.metadata,
        rolls_back=request.on_failure == "undo",
        status=PlanStatus.RUNNING.value,
        is_exposed=checking.is_exposed(session),
    )
    steps = _steps_of(plan, request, today)
    if isinstance(steps, Problem):
        return steps
    plan.all_steps = steps
    asked = [[step.name, step.action.name, step.params, step.links, step.bounds] for step in steps]
    plan.fingerprint = fingerprint("plan", {"steps": asked, "on_failure": request.on_failure})
    if request.idempotency_key:
        plan.key_digest = sha256_of([session.agent_id, session.user_id, request.idempotency_key])
    return plan


def _checked(plan: Plan, assess: plan_terms.Assess) -> list[Assessment] | Problem:
    found = plan_terms.assess_steps(plan.all_steps, assess)
    return found if isinstance(found, Problem) else _amount_problem(plan.all_steps, found) or found


def _record_refusal(request: PlanRequest, kind: Kind, body: dict[str, Any]) -> None:
    """An error of these checks never quotes a value."""
    session = request.session
    about = {"trace_id": request.trace_id, "user": session.user.username, "agent": session.agent.slug}
    record(kind, {"action": "plan", "session": str(session.pk)} | body, actor=_actor(session), **about)


def _actor(session: Session) -> str:
    return f"agent:{session.agent.slug}"


def _count(session: Session, problem: Problem) -> None:
    if problem.code in suspension.COUNTED_CODES:
        suspension.count_refusal(session.agent, session.user)


def dry_run(request: PlanRequest, *, read_facts: bool) -> dict[str, Any] | Problem:
    """It makes no leading read, so what those would fill in stays unknown."""
    today = config.latest()
    plan = _draft(request, today)
    if isinstance(plan, Problem):
        _record_refusal(request, Kind.CALL_REFUSED, {"error": plan.as_json()})
        return plan
    found = _checked(plan, checking.with_facts if read_facts else plan_terms.without_facts(today))
    if isinstance(found, Problem):
        answer: dict[str, Any] = {"decision": "deny", "error": found.as_json()}
        if read_facts:
            _count(request.session, found)
    else:
        outcomes = {one.outcome for one in found}
        decision = next(one for one in ("depends_on_facts", "pending_approval", "allow") if one in outcomes)
        answer = {"decision": decision, "error": None}
    _record_refusal(request, Kind.CALL_DRY_RUN, answer | {"error": plan.redactor(answer["error"])})
    return answer


def _earlier(plan: Plan) -> Plan | Problem | None:
    """The plan that this one repeats: by its key, or as the same steps while they are open or lately done."""
    if plan.key_digest and (
        same_key := Plan.objects.filter(key_digest=plan.key_digest, key_digest__gt="").first()
    ):
        if same_key.fingerprint == plan.fingerprint:
            return same_key
        message = "This Idempotency-Key was used for a different plan. Use a new key for a new plan."
        return Problem(Code.IDEMPOTENCY_MISMATCH, message, {"plan_id": str(same_key.id)})
    if plan.key_digest:
        return None
    window = max((step.action.dedupe_seconds for step in plan.all_steps if step.action.is_write), default=0)
    is_recent = Q(
        status=PlanStatus.SUCCEEDED, updated_at__gt=timezone.now() - timedelta(seconds=window), undos=None
    )
    same = Plan.objects.filter(fingerprint=plan.fingerprint, agent=plan.agent, user=plan.user)
    return same.filter(Q(status__in=OPEN_PLAN) | is_recent).first()


def store(plan: Plan, *, actor: str) -> None:
    """In a transaction."""
    plan.save(force_insert=True)
    PlanStep.objects.bulk_create(plan.all_steps)
    if not plan.asked_by:
        Delivery.objects.bulk_create(deliveries.in_advance(plan))
    steps = [
        {"id": step.name, "action": step.action.name, "call": str(step.call_id)}
        | ({"undoes": str(step.undoes_id), "left_out": step.left_out} if step.undoes_id else {})
        | {"params": step.as_call().redactor(_declared(step)), "from": step.links, "at_most": step.bounds}
        for step in plan.all_steps
    ]
    body = {"reason": plan.reason, "utterance": plan.utterance, "metadata": plan.metadata, "steps": steps}
    plan_state.record_event(plan, Kind.PLAN_ASKED, body | {"rolls_back": plan.rolls_back}, actor=actor)


def _declared(step: PlanStep) -> dict[str, Any]:
    """Nothing says whether an undeclared parameter is sensitive."""
    return {
        name: value for name, value in step.params.items() if name in step.action.parameters["properties"]
    }


def _admit(request: PlanRequest) -> Plan | Problem:
    today, actor = config.latest(), _actor(request.session)
    plan = _draft(request, today)
    if isinstance(plan, Problem):
        return plan
    found = _checked(plan, plan_terms.without_facts(today))
    with transaction.atomic():
        lock_head()  # so that of two that are the same, the second finds the first
        earlier = _earlier(plan)
        if isinstance(earlier, Plan):
            plan_state.record_event(earlier, Kind.PLAN_REPEATED, {}, actor=actor)
            earlier.repeated = True
        if earlier:
            return earlier
        if isinstance(found, Problem) and found.code in PASSING_CODES:
            return replace(found, message=plan.redactor(found.message))
        store(plan, actor=actor)
        if isinstance(found, Problem):
            plan_state.fail(plan, found, PlanStatus.DENIED, actor=actor)
    return plan


def submit(request: PlanRequest) -> Plan | Problem:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then."""
    with traced(request.trace_id):
        answer = _admit(request)
        if isinstance(answer, Problem):
            _record_refusal(request, Kind.CALL_REFUSED, {"error": answer.as_json()})
            _count(request.session, answer)
            return answer
        if answer.repeated:
            deliveries.expect(answer)
            return answer
        span = {
            "trace_id": answer.trace_id,
            "span_id": tracing.span_id_of(answer.id),
            "sampled": request.sampled,
        }
        with telemetry.span("plan", kind="SERVER", parent_span=request.parent_span, **span):
            plan = start(answer, request.session, waits=request.waits)
    if plan.status == PlanStatus.DENIED:
        _count(request.session, Problem(**plan.error))
    return plan


def start(plan: Plan, session: Session, *, waits: bool = True) -> Plan:
    """For an agent's plan that has just been stored. It may run, so whatever fails, the caller must get its id."""
    with suppress(DatabaseError):
        running.advance(plan.pk, until_a_write=True)
        plan = queries.await_worker(session, plan.pk, waits=waits)
    deliveries.answering(plan)
    return plan
