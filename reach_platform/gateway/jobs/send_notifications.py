"""Delivering notices, with retries. Nothing here can hold up or lose an approval."""

import math
import time
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone, translation

from agent_reach import Request
from approvals.models import Approval
from audit.append import Conflict, Entry
from audit.chain import commit, entry_of
from audit.models import Kind
from probes import outbound
from probes.models import Probe
from reach_platform.accounts.directory import address_of
from reach_platform.gateway.jobs.senders import LEASE, Senders
from reach_platform.gateway.limits import capacity, rate_limits
from reach_platform.gateway.models import Notice
from reach_platform.gateway.review import cards

RETRY_SECONDS = (2, 10, 60, 300, 1800)
_CARD_RETRIES = 52  # about a day
_TIMEOUT = 10


def _event(notice: Notice, kind: Kind, **body: object) -> Entry:
    work = notice.call or notice.plan
    about = {"call_id": str(work.id), "trace_id": work.trace_id} if work else {}
    body = {"to": str(notice.recipient or notice.via), "attempt": notice.attempts, **body}
    return entry_of(kind, body, actor="gateway", probe=notice.via.slug, **about)


def _is_obsolete(notice: Notice) -> bool:
    """A request to review is pointless once it is decided, or this person has voted."""
    work = notice.call or notice.plan
    approval = work.approval if work and notice.digest and not notice.message_id else None
    if approval is None:
        return False
    if (approval.status, approval.digest) != (Approval.Status.PENDING, notice.digest) or approval.is_overdue:
        return True
    return (
        bool(notice.recipient)
        and not Approval.objects.awaiting(notice.recipient).filter(pk=approval.pk).exists()
    )


def _settle(notice: Notice, status: str, *, after: float = 0, **fields: Any) -> None:
    due = timezone.now() + timedelta(seconds=after)
    Notice.objects.filter(pk=notice.pk).update(status=status, attempts=notice.attempts, due_at=due, **fields)


def _as_card(notice: Notice) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is sent, and what is stored once it has been. The state is read first, so no later change is missed."""
    state = cards.states_of(Notice.objects.filter(pk=notice.pk))[notice.pk]
    current = Notice.objects.get(pk=notice.pk)
    with translation.override(
        notice.recipient.language_for() if notice.recipient else settings.LANGUAGE_CODE
    ):
        card = cards.card_of(current).as_json()
    stored = {
        "shown": state,
        "is_card": not state.endswith("."),
        "takes_votes": notice.takes_votes or card["takes_votes"],
    }
    return {"card": card, "replaces": notice.message_id}, stored


def _attempt(notice: Notice) -> None:
    via, config = notice.via, notice.via.kind.config
    if _is_obsolete(notice) or via.state != Probe.State.ACTIVE:
        return _settle(notice, Notice.Status.DROPPED)
    if via.health.tripped_by_hand:
        return _settle(notice, Notice.Status.PENDING, after=LEASE.total_seconds())
    own = address_of(notice.recipient, config.channel) if notice.recipient else ""
    address = notice.address or config.address or own
    if notice.recipient and not address:
        commit(_event(notice, Kind.NOTICE_FAILED, reason=f"they have no {config.channel} address"))
        return _settle(notice, Notice.Status.FAILED)
    notice.attempts += 1
    message = {"id": str(notice.id), "text": notice.text, "address": address, "link": notice.link}
    more, once_sent = _as_card(notice) if notice.is_card else ({"only_for": notice.only_for}, {})
    room = rate_limits.using(capacity.vendor_limits(via))
    try:
        requested = commit(room + _event(notice, Kind.NOTICE_REQUESTED, text=notice.text))
    except Conflict as full:
        notice.attempts -= 1
        return _settle(notice, Notice.Status.PENDING, after=math.ceil(float(full.holder) - time.time()))

    request = Request(str(notice.id), "notice", message | more, True, _TIMEOUT, 65536)
    outcome = outbound.run("invoke", via, recorded=requested, timeout=_TIMEOUT, request=request)
    if outcome.error is None:
        if notice.is_card and not notice.message_id:
            once_sent |= {
                "message_id": outcome.result["message_id"] or "",
                "workspace": outcome.result.get("workspace", []),
            }
        _settle(notice, Notice.Status.SENT, **once_sent)
    elif notice.attempts > (_CARD_RETRIES if notice.is_card else len(RETRY_SECONDS)) or outcome.callers_fault:
        _settle(notice, Notice.Status.FAILED)
    else:
        _settle(
            notice, Notice.Status.PENDING, after=RETRY_SECONDS[min(notice.attempts, len(RETRY_SECONDS)) - 1]
        )
    commit(_event(notice, Kind.NOTICE_FAILED if outcome.error else Kind.NOTICE_SENT, error=outcome.error))
    return None


senders = Senders(Notice.objects.filter(status=Notice.Status.PENDING), receiver="via", send=_attempt)
