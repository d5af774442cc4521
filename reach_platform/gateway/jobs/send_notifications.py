"""Delivering notices, with retries. Nothing here can hold up or lose an approval."""

import math
import time
from datetime import timedelta

from django.utils import timezone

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

RETRY_SECONDS = (2, 10, 60, 300, 1800)
_TIMEOUT = 10


def _event(notice: Notice, kind: Kind, **body: object) -> Entry:
    work = notice.call or notice.plan
    about = {"call_id": str(work.id), "trace_id": work.trace_id} if work else {}
    body = {"to": str(notice.recipient or notice.via), "attempt": notice.attempts, **body}
    return entry_of(kind, body, actor="gateway", probe=notice.via.slug, **about)


def _is_obsolete(notice: Notice) -> bool:
    """A request to review is pointless once it is decided, or this person has voted."""
    work = notice.call or notice.plan
    approval = work.approval if work and notice.digest else None
    if approval is None:
        return False
    if (approval.status, approval.digest) != (Approval.Status.PENDING, notice.digest) or approval.is_overdue:
        return True
    return (
        bool(notice.recipient)
        and not Approval.objects.awaiting(notice.recipient).filter(pk=approval.pk).exists()
    )


def _settle(notice: Notice, status: str, *, after: float = 0) -> None:
    due = timezone.now() + timedelta(seconds=after)
    Notice.objects.filter(pk=notice.pk).update(status=status, attempts=notice.attempts, due_at=due)


def _attempt(notice: Notice) -> None:
    via, config = notice.via, notice.via.kind.config
    if _is_obsolete(notice) or via.state != Probe.State.ACTIVE:
        return _settle(notice, Notice.Status.DROPPED)
    if via.health.tripped_by_hand:
        return _settle(notice, Notice.Status.PENDING, after=LEASE.total_seconds())
    address = config.address or (address_of(notice.recipient, config.channel) if notice.recipient else "")
    if notice.recipient and not address:
        commit(_event(notice, Kind.NOTICE_FAILED, reason=f"they have no {config.channel} address"))
        return _settle(notice, Notice.Status.FAILED)
    notice.attempts += 1
    room = rate_limits.using(capacity.vendor_limits(via))
    try:
        requested = commit(room + _event(notice, Kind.NOTICE_REQUESTED, text=notice.text))
    except Conflict as full:
        notice.attempts -= 1
        return _settle(notice, Notice.Status.PENDING, after=math.ceil(float(full.holder) - time.time()))

    message = {"id": str(notice.id), "text": notice.text, "address": address, "link": notice.link}
    request = Request(str(notice.id), "notice", message, True, _TIMEOUT, 65536)
    outcome = outbound.run("invoke", via, recorded=requested, timeout=_TIMEOUT, request=request)
    if outcome.error is None:
        _settle(notice, Notice.Status.SENT)
    elif notice.attempts > len(RETRY_SECONDS) or outcome.callers_fault:
        _settle(notice, Notice.Status.FAILED)
    else:
        _settle(notice, Notice.Status.PENDING, after=RETRY_SECONDS[notice.attempts - 1])
    commit(_event(notice, Kind.NOTICE_FAILED if outcome.error else Kind.NOTICE_SENT, error=outcome.error))
    return None


senders = Senders(Notice.objects.filter(status=Notice.Status.PENDING), receiver="via", send=_attempt)
