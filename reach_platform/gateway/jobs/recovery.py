"""Finishing what a crash or a lost message left behind."""

from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.chain import record
from audit.models import Kind
from reach_platform.celery import SWEEP_SECONDS
from reach_platform.gateway import signals
from reach_platform.gateway.access import config
from reach_platform.gateway.broker import enqueue, enqueue_plan, send_task
from reach_platform.gateway.calls import search_index
from reach_platform.gateway.config import change_requests, oauth
from reach_platform.gateway.errors import INTERRUPTED_READ, Code, Problem
from reach_platform.gateway.jobs import send_events, send_heads
from reach_platform.gateway.limits import cache, rate_limits
from reach_platform.gateway.memory import notes
from reach_platform.gateway.models import OPEN_PLAN, UNDER_WAY, UNFINISHED, Call, Plan, Status
from reach_platform.gateway.monitoring import latency, scores, usage
from reach_platform.gateway.outbound import packs
from reach_platform.gateway.pipeline import turns
from reach_platform.gateway.pipeline.execute import outcome_lost
from reach_platform.gateway.plans import running
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.review import escalation, plan_decisions
from reach_platform.gateway.review.decisions import expire_overdue
from reach_platform.gateway.state import transition

ACTOR = "sweep"
_MOST_RESENT = 200
_RESTORED = Problem(
    Code.OUTCOME_UNKNOWN,
    "The gateway was restored from a backup made before this write had ended, so it may have taken effect. "
    "Do not repeat it; ask a person to check the target.",
)


def sweep() -> None:
    now = timezone.now()
    expire_overdue(Call.objects.all())
    for call_id in list(
        Call.objects.filter(status=Status.RUNNING, deadline__lt=now).values_list("pk", flat=True)
    ):
        _settle_abandoned(call_id)
    long_ago = now - timedelta(seconds=SWEEP_SECONDS)
    forgotten = Call.objects.filter(status=Status.QUEUED, updated_at__lt=long_ago).exclude(
        deadline__gt=long_ago
    )
    for call_id in forgotten.order_by("updated_at").values_list("pk", flat=True)[:_MOST_RESENT]:
        enqueue(call_id)
    plan_decisions.expire_overdue(Plan.objects.all())
    idle = Plan.objects.filter(status__in=UNDER_WAY, updated_at__lt=long_ago).exclude(deadline__gt=long_ago)
    idle = idle.exclude(calls__updated_at__gt=long_ago).order_by("updated_at")
    for plan_id in idle.values_list("pk", flat=True)[:_MOST_RESENT]:
        enqueue_plan(plan_id)
    for probe_id in scores.claim_due():
        send_task("reach.check_probe", probe_id)
    escalation.escalate_due()
    change_requests.expire_overdue()
    send_events.release_ended()
    oauth.prune()
    signals.forget_old()
    packs.forget_unused()
    latency.measure_recent()
    rate_limits.forget_expired()
    turns.forget_released()
    notes.forget_ended()
    session_history.forget_old()
    search_index.catch_up(seconds=1)
    usage.add_up_a_day()
    send_heads.send_if_due()


def _settle_abandoned(call_id: UUID) -> None:
    with transaction.atomic():
        call = Call.objects.locked().get(pk=call_id)
        if call.status != Status.RUNNING:
            return
        if call.write:
            cache.clear(config.latest().caches_cleared_by(call.action))
        if call.answered_as:
            answer = {name: getattr(call, name) for name in ("result", "headers", "error", "duration_ms")}
            transition(call, Status(call.answered_as), actor=ACTOR, **answer)
        elif call.write:
            transition(call, Status.UNKNOWN, actor=ACTOR, error=outcome_lost().as_json())
        else:
            transition(call, Status.FAILED, actor=ACTOR, error=INTERRUPTED_READ.as_json())


def resolve(*, call_id: UUID, took_effect: bool, comment: str, actor: Actor) -> bool:
    """A person has looked at the target. False if the call was not `unknown`."""
    with transaction.atomic():
        call = Call.objects.locked().get(pk=call_id)
        if call.status != Status.UNKNOWN:
            return False
        call.alerts.update(is_open=False)
        problem = Problem(Code.UPSTREAM_ERROR, "A person found that this write did not take effect.")
        status, error = (Status.SUCCEEDED, None) if took_effect else (Status.FAILED, problem.as_json())
        transition(
            call, status, actor=actor.label, body={"resolved": "by a person", "comment": comment}, error=error
        )
    return True


def settle_restored(*, actor: Actor) -> int:
    """A call that was unfinished in a backup may have run since, so none may run again. Counts the writes."""
    record(Kind.RESTORED, {}, actor=actor.label)
    for plan_id in list(Plan.objects.filter(status__in=OPEN_PLAN).values_list("pk", flat=True)):
        running.stop_restored(plan_id, actor=actor)
    unfinished, writes = Call.objects.filter(status__in=UNFINISHED), 0
    for call_id in list(unfinished.values_list("pk", flat=True)):
        with transaction.atomic(), acting_as(actor):
            call = Call.objects.locked().get(pk=call_id)
            if call.approval and call.status == Status.PENDING_APPROVAL:
                call.approval.close(Approval.Status.CANCELLED)
            status, problem = (Status.UNKNOWN, _RESTORED) if call.write else (Status.FAILED, INTERRUPTED_READ)
            transition(call, status, actor=actor.label, leaving=UNFINISHED, error=problem.as_json())
        writes += call.write
    return writes
