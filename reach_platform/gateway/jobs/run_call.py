"""A worker's turn with an approved or slow call."""

from uuid import UUID

from django.utils import timezone

from audit import telemetry
from reach_platform.gateway import tracing
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.monitoring.health import check_probe
from reach_platform.gateway.outbound.handlers import browser
from reach_platform.gateway.pipeline.attempt import Progress
from reach_platform.gateway.pipeline.run import run
from reach_platform.gateway.review.decisions import expire_now, is_overdue
from reach_platform.gateway.state import transition
from reach_platform.runtime.log_format import traced

WORKER = "worker"


def run_queued(call_id: UUID) -> None:
    """Safe to deliver any number of times: only one delivery can commit the call's start."""
    due = Call.objects.filter(pk=call_id, status=Status.QUEUED).exclude(deadline__gt=timezone.now())
    call = due.select_related("approval", "action__probe", "probe").first()
    if call is None:
        return
    if is_overdue(call):
        expire_now(call.pk)
        return
    if call.probe.kind.keeps_sessions and not _has_page_here(call):
        return
    parent = {"trace_id": call.trace_id, "parent_span": tracing.span_id_of(call.id)}
    with traced(call.trace_id), telemetry.span("execute_tool", kind="CONSUMER", **parent) as span:
        answer = run(CallRequest.of_stored(call), Progress(call.pk))
        assert isinstance(answer, Call)
        tracing.describe_call(span, answer, call.action_name)
        if answer.status != Status.QUEUED:
            tracing.log_call(answer)
    if answer.status == Status.QUEUED and breaker.is_open(answer.probe) and breaker.claim_trial(answer.probe):
        # A health check is the trial: an approved write is too dear to spend on one.
        breaker.end_trial(
            answer.probe, failed=not check_probe(answer.probe, timeout=10, actor=WORKER).health.ok
        )


def _has_page_here(call: Call) -> bool:
    here = browser.route_to_page_host(call, "reach.run_call")
    if isinstance(here, Problem):
        transition(call, Status.FAILED, actor=WORKER, leaving=[Status.QUEUED], error=here.as_json())
    return here is True
