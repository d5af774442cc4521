"""Posting `call.ended` to an agent's receiver, until it accepts or a day has passed."""

import asyncio
from datetime import timedelta

import httpx
from django.db import transaction
from django.utils import timezone

from agent_reach import ProbeError, exact_json
from agent_reach.events import signed_headers
from audit.models import Kind
from probes.connections import release_connection
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import exchange_once
from reach_platform.accounts.models import Session
from reach_platform.gateway import deliveries
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.jobs.senders import Senders
from reach_platform.gateway.models import UNFINISHED, Delivery
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.state import record_event

RETRY_SECONDS = (2, 10, 60, 300, 1800, 3600, 7200, 14400, 28800, 32400)
ACTOR = "gateway"
_TIMEOUT = 10


def release_ended() -> None:
    """Those of calls that ended while their agent had no `events`."""
    deliveries.send_now(
        Delivery.objects.filter(status=Delivery.Status.WAITING).exclude(call__status__in=UNFINISHED)
    )


def _attempt(delivery: Delivery) -> None:
    agent, call, secret = delivery.agent, delivery.call, delivery.agent.secrets.get("events.secret")
    delivery.attempts += 1
    if not (agent.is_active and agent.events and secret):
        return _settle(delivery, "the agent is stopped, or has no `events`", accepted=False)
    session_history.mark_calls(Session(pk=call.session_id), [call])
    content = exact_json.dumps({"type": "call.ended", "data": call_as_json(call)})
    body = {"delivery": str(delivery.id), "to": agent.events["url"], "attempt": delivery.attempts}
    record_event(call, Kind.EVENT_REQUESTED, body, actor=ACTOR)
    release_connection()
    headers = signed_headers(secret, str(delivery.id), content) | {"Content-Type": "application/json"}
    plan = Plan("POST", httpx.URL(agent.events["url"]), headers, content.encode())
    try:
        status = asyncio.run(asyncio.wait_for(exchange_once(plan), _TIMEOUT)).status
    except (ProbeError, TimeoutError):
        return _settle(delivery, "no answer", accepted=False)
    return _settle(delivery, f"HTTP {status}", accepted=200 <= status < 300)


def _settle(delivery: Delivery, answer: str, *, accepted: bool) -> None:
    delivery.answer = answer
    if accepted or delivery.attempts > len(RETRY_SECONDS):
        delivery.status = Delivery.Status.DELIVERED if accepted else Delivery.Status.FAILED
    else:
        delivery.due_at = timezone.now() + timedelta(seconds=RETRY_SECONDS[delivery.attempts - 1])
    with transaction.atomic():
        delivery.save(update_fields=["status", "attempts", "answer", "due_at"])
        kind = Kind.EVENT_DELIVERED if accepted else Kind.EVENT_FAILED
        record_event(delivery.call, kind, {"delivery": str(delivery.id), "answer": answer}, actor=ACTOR)


senders = Senders(Delivery.objects.filter(status=Delivery.Status.PENDING), receiver="agent", send=_attempt)
