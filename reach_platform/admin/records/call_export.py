"""Calls as rows of an export, for the admin and the command line."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import translation

from audit import snapshots
from reach_platform.admin.review import votes
from reach_platform.gateway.calls.serializers import timestamp
from reach_platform.gateway.models import Call

COLUMNS = (
    *("id", "trace_id", "asked", "user", "agent", "probe", "action", "params"),
    *("status", "error", "duration_ms", "approvers", "changes", "plan"),
)


def _voters(call: Call) -> str:
    with translation.override(None):  # programs read an export
        return votes.voters_of(call)


def _changes(call: Call) -> list[dict[str, str]]:
    found = snapshots.changes_of(str(call.id)) if call.write else None
    return [{"field": c.path, "from": c.text_of(c.before), "to": c.text_of(c.after)} for c in found or ()]


def _newest_first(calls: QuerySet[Call]) -> Iterable[Call]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    calls, older = calls.order_by("-created_at", "-id"), Q()
    while batch := list(calls.filter(older)[:200]):
        yield from batch
        last = batch[-1]
        older = Q(created_at__lte=last.created_at) & ~Q(created_at=last.created_at, id__gte=last.id)


def exported(calls: QuerySet[Call]) -> Iterator[dict[str, Any]]:
    related = calls.select_related("action", "probe", "user", "agent").prefetch_related(*votes.PREFETCHED)
    for call in _newest_first(related.defer("result", "facts", "context")):
        names = (call.user.username, call.agent.slug, call.probe.slug, call.action_name)
        outcome = (
            call.status,
            call.error and call.error["code"],
            call.duration_ms,
            _voters(call),
            _changes(call),
            call.plan_id and str(call.plan_id),
        )
        values = (
            str(call.id),
            call.trace_id,
            timestamp(call.created_at),
            *names,
            call.redactor(call.params),
            *outcome,
        )
        yield dict(zip(COLUMNS, values, strict=True))
