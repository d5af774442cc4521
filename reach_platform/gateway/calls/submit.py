"""Where the doors hand a request to the pipeline: its trace, its wait for a worker, and what follows from its answer."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal
from uuid import UUID, uuid4

from django.db import DatabaseError

from audit import telemetry
from probes.connections import release_connection
from reach_platform.gateway import deliveries, tracing, waiting
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls import flags, queries
from reach_platform.gateway.calls.serializers import answer_as_json
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.pipeline.attempt import Progress
from reach_platform.gateway.pipeline.run import run
from reach_platform.gateway.policy import session_history
from reach_platform.runtime.log_format import traced


def submit(request: CallRequest, *, call_id: UUID | None = None) -> Call | Problem:
    """Raises DatabaseError when the audit log cannot be written. Nothing has been sent then."""
    request, progress = flags.taken_from_params(request), Progress(call_id or uuid4())
    if (poll := waiting.long_poll.get()) and not request.outer:
        poll.call_id = progress.call_id
    with traced(request.trace_id), span_of(request, progress.call_id) as span:
        answer = run(request, progress)
        assert not isinstance(answer, Assessment)
        if _counts_towards_suspension(answer) and not request.asked_by:
            suspension.count_refusal(request.session.agent, request.session.user)
        if isinstance(answer, Call):
            answer = _after_worker(request, answer)
            if request.is_from_agent:
                deliveries.answering(answer)
        tracing.log_call(answer)
        tracing.describe_call(span, answer, request.action, via_mcp=request.via_mcp)
    return answer


def dry_run(request: CallRequest, *, read_facts: bool = False) -> Assessment | Problem:
    """The same checks. It stores no call, and sends nothing but the reads of `read_facts`."""
    mode: Literal[True, "facts"] = "facts" if read_facts else True
    answer = run(replace(flags.taken_from_params(request), dry_run=mode), Progress())
    assert not isinstance(answer, Call)
    problem = answer if isinstance(answer, Problem) else answer.problem
    # Its answer tells of the facts, so asking again and again could reveal them.
    if read_facts and problem and _counts_towards_suspension(problem):
        suspension.count_refusal(request.session.agent, request.session.user)
    return answer


def submit_nested(outer: Call, action: str, params: dict[str, Any]) -> dict[str, Any]:
    """A probe's call back into the gateway. It is an ordinary call, by the same agent for the same user."""
    request = CallRequest(
        config.shared().session(outer.session_id, client_ip=outer.client_ip),
        action,
        params,
        reason=f"Part of {outer.action_name} ({outer.id}).",
        trace_id=outer.trace_id,
        depth=outer.depth + 1,
        outer=outer,
    )
    answer = submit(request)
    if isinstance(answer, Call) and answer.labels:
        session_history.inherit_labels(outer, answer)
    told = {"error": answer.as_json()} if isinstance(answer, Problem) else answer_as_json(answer)
    release_connection()
    return told


def span_of(request: CallRequest, call_id: UUID) -> Any:
    parent = tracing.span_id_of(request.outer.id) if request.outer else request.parent_span
    return telemetry.span(
        "execute_tool",
        kind="SERVER",
        trace_id=request.trace_id,
        span_id=tracing.span_id_of(call_id),
        parent_span=parent,
        sampled=request.sampled,
    )


def _after_worker(request: CallRequest, call: Call) -> Call:
    """A call that needs no person is answered once its worker has run it, if that is soon."""
    is_under_way = call.status == Status.QUEUED or (
        call.approval_id and call.status != Status.PENDING_APPROVAL
    )
    if is_under_way and request.waits and not call.repeated:
        with suppress(DatabaseError):  # it may run, so the caller must get its id
            return queries.await_worker(request.session, call.id) or call
    return call


def _counts_towards_suspension(answer: Call | Problem) -> bool:
    """A limit, a denial, or asking again for what a person has rejected."""
    if isinstance(answer, Problem):
        return answer.code in suspension.COUNTED_CODES
    if answer.status == Status.PENDING_APPROVAL:
        return Call.objects.twins_of(answer).filter(user=answer.user_id, status=Status.REJECTED).exists()
    return not answer.repeated and bool(answer.error) and answer.error["code"] in suspension.COUNTED_CODES
