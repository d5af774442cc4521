"""Answering a read from an identical earlier one. The calls themselves are the cache."""

import hashlib
from collections.abc import Iterable
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from audit.append import Entry
from audit.sql import Statement, db_time
from probes.units import seconds
from reach_platform.gateway import waiting
from reach_platform.gateway.claims import Exclusive, Subject
from reach_platform.gateway.errors import INTERRUPTED_READ
from reach_platform.gateway.models import Call, ProbeHealth, Status
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.policy.callers import caller_for
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.gateway.state import transition

_SOURCE = """SELECT id FROM gateway_call WHERE cache_key = %s AND cache_key > ''
    AND (status = 'succeeded' AND created_at > %s OR status = 'running' AND deadline > %s AND NOT on_worker)
    ORDER BY created_at DESC LIMIT 1"""


def key_for(call: Call) -> str:
    """Empty where the answer must not be kept. It changes with anything that could change the answer."""
    action, probe = call.action, call.probe
    if call.write or not probe.kind.cacheable or not seconds(action.setting("cache_ttl")):
        return ""
    epoch = ProbeHealth.objects.values_list("cache_epoch", flat=True).get(probe=probe)
    caller = (call.user_id, caller_for(action, call.user), call.user.time_zone)
    who = (caller, call.agent_id, call.depth, shaping_for(action, call.user))
    basis = (call.fingerprint, who, action.pk, action.revision, probe.revision, probe.sealed_secrets, epoch)
    return hashlib.sha256(repr(basis).encode()).hexdigest()


def no_entry_for(call: Call) -> Exclusive:
    """Its holder is a read that has the answer, or is about to."""
    now = timezone.now()
    oldest = now - timedelta(seconds=seconds(call.action.setting("cache_ttl")))
    return Exclusive(Statement(_SOURCE, [call.cache_key, db_time(oldest), db_time(now)]), Subject.CACHE_ENTRY)


def follow(call: Call, source: Call) -> None:
    """Shares the outcome of a request that was already on its way."""
    waiting.while_running(source.pk)
    source.refresh_from_db(fields=["status", "result", "headers", "http", "error", "labels", "scrubbed"])
    call.labels = source.labels
    if source.status == Status.SUCCEEDED:
        status, fields = (
            Status.SUCCEEDED,
            {"result": source.result, "headers": source.headers, "http": source.http},
        )
    else:
        status, fields = Status.FAILED, {"error": source.error or INTERRUPTED_READ.as_json(), "cached": False}
    given = Entry(afterwards=session_history.marking(call, status))
    transition(
        call, status, actor="gateway", along=given, labels=source.labels, scrubbed=source.scrubbed, **fields
    )


def clear(probe_ids: Iterable[int]) -> None:
    ProbeHealth.objects.filter(probe__in=probe_ids).update(cache_epoch=F("cache_epoch") + 1)
