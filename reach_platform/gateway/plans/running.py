"""Moving a plan on. All that it needs is in the database, so any worker may do it, at any time, and twice at once."""

import time
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor
from audit.append import Conflict
from audit.models import Kind
from probes.kinds.undo import Blocker
from probes.units import seconds
from reach_platform.gateway import notifications, plan_state, tracing
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.request import CallRequest, InPlan
from reach_platform.gateway.broker import enqueue_plan
from reach_platform.gateway.calls import undo
from reach_platform.gateway.calls.submit import span_of
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import (
    CANCELLABLE,
    UNDER_WAY,
    Alert,
    Call,
    Plan,
    PlanStatus,
    PlanStep,
    Status,
)
from reach_platform.gateway.pipeline import repeats
from reach_platform.gateway.pipeline.attempt import Progress
from reach_platform.gateway.pipeline.run import run
from reach_platform.gateway.plans import checking, links
from reach_platform.gateway.review import decisions
from reach_platform.gateway.state import ACTOR
from reach_platform.gateway.undo import availability
from reach_platform.runtime.log_format import traced

_TURN_SECONDS = (
    10  # then it goes to the back of the queue, so that other work and a shutdown need not wait for it
)
_LONGEST_PAUSE = 5
_WAITING: dict[str, PlanStatus] = {
    Status.QUEUED: PlanStatus.RUNNING,
    Status.RUNNING: PlanStatus.RUNNING,
    Status.UNKNOWN: PlanStatus.PAUSED,
    Status.PENDING_APPROVAL: PlanStatus.HELD,
}
_LATE = Problem(Code.EXPIRED, "It could not be started in time.")


def advance(plan_id: UUID, *, until_a_write: bool = False) -> None:
    """`until_a_write` makes the leading reads and the check, and leaves the rest to a worker."""
    until = time.monotonic() + _TURN_SECONDS
    due = Plan.objects.filter(pk=plan_id, status__in=UNDER_WAY).exclude(deadline__gt=timezone.now())
    while plan := due.select_related("agent", "user", "asked_by", "approval").first():
        with traced(plan.trace_id), suppress(Conflict):  # it has moved on, so it is read again
            if not _Run(plan, until, until_a_write).go():
                return


class _Run:
    """One reading of a plan. Each method says whether to read it again, as opposed to waiting for a message."""

    def __init__(self, plan: Plan, until: float, until_a_write: bool) -> None:
        self.plan, self.until, self.until_a_write = plan, until, until_a_write
        self.calls = {call.pk: call for call in plan.calls.all()}

    def go(self) -> bool:
        return self._roll_back() if self.plan.error else self._go_forward()

    def _go_forward(self) -> bool:
        made, steps = dict[str, Call](), self.plan.live_steps
        for position, step in enumerate(steps):
            call = self.calls.get(step.call_id) or (step.undoes and repeats.undo_of(step.undoes))
            if call is None:
                answer = self._start(steps[position:], made)
                if isinstance(answer, bool):
                    return answer
                call = self.calls[answer.pk] = answer
            if call.status in _WAITING:
                return self._wait(_WAITING[call.status])
            if call.status != Status.SUCCEEDED:
                ends_as = PlanStatus.ROLLED_BACK if call.status == Status.FAILED else PlanStatus(call.status)
                return self._fail(plan_state.of_step(_without_answer(call), step), ends_as)
            made[step.name] = call
        with plan_state.if_unmoved(self.plan) as is_unmoved:
            if is_unmoved:
                plan_state.end(self.plan, PlanStatus.SUCCEEDED)
        return True

    def _start(self, rest: list[PlanStep], made: dict[str, Call]) -> Call | bool:
        plan, step = self.plan, rest[0]
        if plan.status != PlanStatus.RUNNING:
            return self._wait(PlanStatus.RUNNING)
        if step.action.is_write and not plan.round:
            return self._check(rest, made)
        if self._is_overdue():
            return self._fail(plan_state.of_step(_LATE, step), PlanStatus.EXPIRED)
        if self._must_yield(step):
            return self._later(0)
        params, fault = links.fill(step, made)
        fields = undo.request_fields(step.undoes, plan.asked_by) if step.undoes else {"params": params}
        if isinstance(fields, Blocker):
            return self._fail(plan_state.of_step(availability.refusal(fields), step), PlanStatus.DENIED)
        answer = _make(CallRequest.of_step(InPlan(step, fault=fault), **fields), step.call_id)
        if isinstance(answer, Assessment):
            return self._check(rest, made)
        return self._later(answer.details.get("retry_after", 1)) if isinstance(answer, Problem) else answer

    def _check(self, rest: list[PlanStep], made: dict[str, Call]) -> bool:
        problem = checking.check_rest(self.plan, rest, made)
        if problem is None:
            return True
        if self.plan.round and "retry_after" in problem.details and not self._is_overdue():
            return self._later(problem.details["retry_after"])
        if checking.is_passing(self.plan, problem):
            Plan.objects.filter(pk=self.plan.pk).update(key_digest="")
        return self._fail(problem, PlanStatus.DENIED)

    def _must_yield(self, step: PlanStep) -> bool:
        is_for_a_worker = self.plan.round or step.action.runs_on_worker
        return bool(self.until_a_write and is_for_a_worker) or time.monotonic() > self.until

    def _is_overdue(self) -> bool:
        """One that has begun to write gets its time anew after each wait, so that it is not undone for a minute's delay."""
        plan = self.plan
        if plan.approval and not any(call.write for call in self.calls.values()):
            return plan.approval.is_overdue
        allowed = min(seconds(action.setting("approval_ttl")) for action in plan.actions)
        active_at = max([plan.updated_at, *(call.updated_at for call in self.calls.values())])
        return timezone.now() > active_at + timedelta(seconds=allowed)

    def _roll_back(self) -> bool:
        """Newest first. It stops at the first write that cannot be put back, so none loses what it rests on."""
        begun = [
            (step, self.calls[step.call_id]) for step in self.plan.live_steps if step.call_id in self.calls
        ]
        for _, call in begun:
            if call.status in CANCELLABLE:
                decisions.cancel(call_id=call.pk, actor=Actor(ACTOR), why="Its plan has stopped.")
                return True
            if call.status in _WAITING:
                return self._wait(_WAITING[call.status])
        writes = [(step, call) for step, call in begun if call.write and call.status == Status.SUCCEEDED]
        remaining = [(step, call) for step, call in writes if not call.undone_by]
        while remaining and self.plan.rolls_back:
            outcome = self._put_back(*remaining[-1])
            if isinstance(outcome, bool):
                return outcome
            if isinstance(outcome, Problem):
                return self._stop([step for step, _ in remaining], outcome)
            remaining.pop()
        if remaining:
            return self._stop([step for step, _ in remaining], None)
        with plan_state.if_unmoved(self.plan) as is_unmoved:
            if is_unmoved:
                plan_state.end(self.plan, PlanStatus.ROLLED_BACK if writes else PlanStatus(self.plan.ends_as))
        return True

    def _put_back(self, step: PlanStep, write: Call) -> Call | Problem | bool:
        """The undo if it has succeeded, or why it will not."""
        call = repeats.undo_of(write) or self.calls.get(step.undo_call_id)
        if call is None:
            if self.plan.status != PlanStatus.RUNNING:
                return self._wait(PlanStatus.RUNNING)
            if self.until_a_write or time.monotonic() > self.until:
                return self._later(0)
            fields = undo.request_fields(write, None)
            if isinstance(fields, Blocker):
                return repeats.undo_of(write) is not None or availability.refusal(fields)
            answer = _make(CallRequest.of_step(InPlan(step, rolls_back=True), **fields), step.undo_call_id)
            if isinstance(answer, Problem):
                return answer if self._is_overdue() else self._later(answer.details.get("retry_after", 1))
            assert isinstance(answer, Call)
            call = answer
        if call.status in _WAITING:
            return self._wait(_WAITING[call.status])
        return call if call.status == Status.SUCCEEDED else _without_answer(call)

    def _stop(self, remaining: list[PlanStep], obstacle: Problem | None) -> bool:
        with plan_state.if_unmoved(self.plan) as is_unmoved:
            if is_unmoved:
                _end_stopped(self.plan, remaining, obstacle)
        return True

    def _fail(self, problem: Problem, ends_as: PlanStatus) -> bool:
        with plan_state.if_unmoved(self.plan) as is_unmoved:
            if is_unmoved:
                plan_state.fail(self.plan, problem, ends_as)
        return not is_unmoved  # failing has sent for a worker

    def _wait(self, status: PlanStatus) -> bool:
        """The call that it waits for sends for a worker when it ends. It may have done so just now."""
        if status == self.plan.status:
            return False
        with plan_state.if_unmoved(self.plan) as is_unmoved:
            if is_unmoved:
                kind = Kind.PLAN_RUNNING if status == PlanStatus.RUNNING else Kind.PLAN_PAUSED
                plan_state.change(self.plan, kind, {}, status=status.value)
        return True

    def _later(self, pause: float) -> bool:
        if pause := min(pause, _LONGEST_PAUSE):
            unmoved = Plan.objects.filter(pk=self.plan.pk, updated_at=self.plan.updated_at)
            unmoved.update(deadline=timezone.now() + timedelta(seconds=pause))
        enqueue_plan(self.plan.pk, after=pause and pause + 0.01)
        return False


def _make(request: CallRequest, call_id: UUID) -> Call | Problem | Assessment:
    """A Problem says that there is no room yet, and an Assessment that people must see the step first."""
    with span_of(request, call_id) as span:
        answer = run(request, Progress(call_id))
        if isinstance(answer, Call):
            tracing.log_call(answer)
            tracing.describe_call(span, answer, request.action)
    return answer


def _without_answer(call: Call) -> Problem:
    """What a target said stays on its call, where today's grants and masks are applied to it."""
    problem = Problem(**call.error)
    if call.target_failed is None:
        return Problem(problem.code, call.redactor(problem.message), call.redactor(problem.details))
    return Problem(problem.code, f"{call.action_name} failed. Its call says why.", {"call": str(call.pk)})


def _is_undone(write: Call) -> bool:
    return Call.objects.filter(pk=write.pk, undone_by__isnull=False).exists()


def _end_stopped(plan: Plan, remaining: list[PlanStep], obstacle: Problem | None) -> None:
    if plan.all_steps[0].undoes_id:  # what remains is then what it did not undo
        remaining = [step for step in plan.live_steps if not (step.undoes and _is_undone(step.undoes))]
    names, error = [step.name for step in remaining], Problem(**plan.error)
    said = f" {names[-1]} could not be put back: {obstacle.message}" if obstacle else ""
    said += f" These writes remain: {', '.join(names)}." if names else ""
    error = Problem(error.code, error.message + said, error.details | {"remaining": names})
    plan_state.end(plan, PlanStatus.STOPPED, error=error.as_json())
    listed = ", ".join(f"{step.name} ({step.action.name})" for step in remaining) or "none that are known"
    message = (
        f"A plan of {plan.agent} for {plan.user} stopped part of the way. The writes that remain: {listed}."
    )
    notifications.raise_alert(Alert.Kind.PLAN, None, message, plan=plan)


def stop_restored(plan_id: UUID, *, actor: Actor) -> None:
    """Any of its steps may have run, or been put back, since the backup was made."""
    with plan_state.locked(plan_id, actor) as plan:
        if plan.approval and plan.approval.status == Approval.Status.PENDING:
            plan.approval.close(Approval.Status.CANCELLED)
        message = "The gateway was restored from a backup made before this plan had ended. Ask a person to check its targets."
        plan.error = Problem(Code.OUTCOME_UNKNOWN, message).as_json()
        _end_stopped(plan, [step for step in plan.live_steps if step.action.is_write], None)
