"""Answering a read from an identical earlier one. The calls themselves are the cache."""

import hashlib
import time
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import CharField, Q, QuerySet
from django.utils import timezone

from audit.sql.prepared import Prepared, Slot
from audit.sql.statements import Statement, make
from probes.connections import release_connection
from probes.models import Action
from probes.units import seconds
from reach_platform.gateway.errors import INTERRUPTED_READ
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.gateway.state import transition

_POLL_SECONDS = 0.02


def key_for(call: Call) -> str:
    """Empty where the answer must not be kept. It changes with anything that could change the answer."""
    action, probe = call.action, call.probe
    if call.write or not probe.kind.cacheable or not seconds(action.setting("cache_ttl")):
        return ""
    who = (call.user_id, call.user.department_id, call.agent_id, call.depth, shaping_for(action, call.user))
    basis = (call.fingerprint, who, action.pk, action.revision, probe.revision, probe.sealed_secrets)
    return hashlib.sha256(repr((basis, probe.standing.cache_epoch)).encode()).hexdigest()


def source_for(call: Call) -> Call | None:
    """One that has succeeded, or is under way."""
    if not call.cache_key:
        return None
    now = timezone.now()
    fresh = Q(
        status=Status.SUCCEEDED,
        created_at__gt=now - timedelta(seconds=seconds(call.action.setting("cache_ttl"))),
    )
    under_way = Q(status=Status.RUNNING, deadline__gt=now, on_worker=False)
    return Call.objects.filter(fresh | under_way, cache_key=call.cache_key, cache_key__gt="").first()


def lacks(call: Call) -> Statement:
    """A condition that holds only where `source_for` would find nothing."""
    oldest = timezone.now() - timedelta(seconds=seconds(call.action.setting("cache_ttl")))
    usable = "status = 'running' OR status = 'succeeded' AND created_at > %s"
    sql = f"NOT EXISTS (SELECT 1 FROM gateway_call WHERE cache_key = %s AND cache_key > '' AND ({usable}))"
    return Statement(sql, [call.cache_key, connection.ops.adapt_datetimefield_value(oldest)])


def follow(call: Call, source: Call) -> Call:
    """Share the outcome of a request that was already on its way."""
    while source.status == Status.RUNNING and source.deadline and source.deadline > timezone.now():
        release_connection()
        time.sleep(_POLL_SECONDS)
        source.refresh_from_db(fields=["status", "result", "headers", "error", "labels"])
    call.labels = source.labels
    if source.status == Status.SUCCEEDED:
        transition(
            call,
            Status.SUCCEEDED,
            actor="gateway",
            earlier=[session_history.marking(call, Status.SUCCEEDED)],
            result=source.result,
            headers=source.headers,
            labels=source.labels,
        )
    else:
        transition(
            call,
            Status.FAILED,
            actor="gateway",
            earlier=[session_history.marking(call, Status.FAILED)],
            error=source.error or INTERRUPTED_READ.as_json(),
            cached=False,
            labels=source.labels,
        )
    return call


def clear(probe_id: int) -> None:
    make(
        Statement("UPDATE gateway_standing SET cache_epoch = cache_epoch + 1 WHERE probe_id = %s", [probe_id])
    )


@Prepared
def _probes_with_action() -> QuerySet[Any, Any]:
    return Action.objects.filter(name=Slot("name", CharField)).order_by().values_list("probe_id")


def clear_after(write: Action) -> None:
    readers = _probes_with_action.rows(name=write.snapshot["action"]) if write.snapshot else []
    for probe in {write.probe_id, *(probe for (probe,) in readers)}:
        clear(probe)
