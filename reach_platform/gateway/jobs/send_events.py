"""Posting `call.ended` and `plan.ended` to an agent's receiver, until it accepts or a day has passed."""

import asyncio
from datetime import timedelta
from typing import Any

import httpx
from django.db import transaction
from django.utils import timezone

from agent_reach import ProbeError, exact_json
from agent_reach.events import signed_headers
from audit.models import Kind
from probes import secret_files
from probes.connections import release_connection
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import exchange_once
from reach_platform.accounts.models import Session
from reach_platform.gateway import deliveries, plan_state
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.jobs.senders import Senders
from reach_platform.gateway.models import OPEN_PLAN, UNFINISHED, Delivery
from reach_platform.gateway.plans.serializers import plan_as_json
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.state import record_event

RETRY_SECONDS = (2, 10, 60, 300, 1800, 3600, 7200, 14400, 28800, 32400)
ACTOR = "gateway"
_TIMEOUT = 10


def release_ended() -> None:
    """Those of calls and plans that ended while their agent had no `events`."""
    waiting = Delivery.objects.filter(status=Delivery.Status.WAITING)
    deliveries.send_when_due(waiting.exclude(call__status__in=UNFINISHED).exclude(plan__status__in=OPEN_PLAN))


def _data(delivery: Delivery) -> dict[str, Any]:
    if delivery.plan:
        return plan_as_json(delivery.plan, Session(pk=delivery.plan.all_steps[0].session_id))
    assert delivery.call
    session_history.mark_calls(Session(pk=delivery.call.session_id), [delivery.call])
    return call_as_json(delivery.call)


def _record(delivery: Delivery, kind: Kind, body: dict[str, Any]) -> None:
    body = {"delivery": str(delivery.id)} | body
    if delivery.plan:
        plan_state.record_event(delivery.plan, kind, body)
    elif delivery.call:
        record_event(delivery.call, kind, body, actor=ACTOR)


def _attempt(delivery: Delivery) -> None:
    agent, secret = delivery.agent, delivery.agent.secrets.get("events.secret")
    delivery.attempts += 1
    if not (agent.is_active and agent.events and secret):
        return _settle(delivery, "the agent is stopped, or has no `events`", accepted=False)
    try:
        secret = secret_files.value_of(secret)
    except ProbeError as error:
        return _settle(delivery, str(error), accepted=False)
    content = exact_json.dumps({"type": delivery.type, "data": _data(delivery)})
    _record(delivery, Kind.EVENT_REQUESTED, {"to": agent.events["url"], "attempt": delivery.attempts})
    release_connection()
    headers = signed_headers(secret, str(delivery.id), content) | {"Content-Type": "application/json"}
    plan = Plan("POST", httpx.URL(agent.events["url"]), headers, content.encode())
    try:
        answer = asyncio.run(asyncio.wait_for(exchange_once(plan), _TIMEOUT))
    except (ProbeError, TimeoutError):
        return _settle(delivery, "no answer", accepted=False)
    wait = None if answer.status == 410 else answer.retry_after
    return _settle(delivery, f"HTTP {answer.status}", accepted=200 <= answer.status < 300, wait=wait)


def _settle(delivery: Delivery, answer: str, *, accepted: bool, wait: float | None = 0) -> None:
    """`wait` is what the receiver asks for, or None where it says that it is gone."""
    delivery.answer = answer
    if accepted or wait is None or delivery.attempts > len(RETRY_SECONDS):
        delivery.status = Delivery.Status.DELIVERED if accepted else Delivery.Status.FAILED
    else:
        delivery.due_at = timezone.now() + timedelta(
            seconds=min(max(wait, RETRY_SECONDS[delivery.attempts - 1]), RETRY_SECONDS[-1])
        )
    with transaction.atomic():
        delivery.save(update_fields=["status", "attempts", "answer", "due_at"])
        kind = Kind.EVENT_DELIVERED if accepted else Kind.EVENT_FAILED
        _record(delivery, kind, {"answer": answer})


senders = Senders(Delivery.objects.filter(status=Delivery.Status.PENDING), receiver="agent", send=_attempt)
