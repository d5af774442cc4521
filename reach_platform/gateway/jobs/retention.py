"""Removing old results and memory. Calls and their idempotency keys stay, so nothing can run again."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from reach_platform.accounts.models import User
from reach_platform.gateway.access import config
from reach_platform.gateway.calls import search_index
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import (
    OPEN_PLAN,
    UNFINISHED,
    Call,
    Delivery,
    Memory,
    Notice,
    Plan,
    PlanStep,
    Preview,
    Status,
    TotalShare,
    UndoRecord,
)
from reach_platform.gateway.policy import session_history, totals

_BATCH = 1000
_REMOVED = "What went wrong is no longer kept."


def _settled(before: datetime) -> QuerySet[Call]:
    settled = Call.objects.exclude(status__in=[*UNFINISHED, Status.UNKNOWN]).exclude(
        question__status="pending"
    )
    settled = settled.exclude(
        pk__in=Call.objects.filter(undoes__isnull=False, status__in=UNFINISHED).values("undoes")
    )
    return settled.exclude(plan__status__in=OPEN_PLAN).filter(created_at__lt=before, updated_at__lt=before)


def old_results(before: datetime) -> QuerySet[Call]:
    return _settled(before).filter(pruned=False)


def _error_left(call: Call) -> dict[str, Any] | None:
    """A target's words may be in the message as well as the details."""
    if call.error and call.status in (Status.FAILED, Status.SUCCEEDED):
        return dict(call.error, message=_REMOVED, details={})
    return call.error


def _context_left(call: Call) -> dict[str, Any] | None:
    """Each rule that applied holds the values that it read, and its error may quote one."""
    if not (call.context and call.context.get("rules")):
        return call.context
    rules = [
        rule
        | {
            "values": {path: value for path, value in rule["values"].items() if not path.startswith("facts")},
            "error": rule["error"] and _REMOVED,
        }
        for rule in call.context["rules"]
    ]
    return dict(call.context, rules=rules)


def _remove_quoted_data(calls: QuerySet[Call]) -> None:
    changed = []
    for call in calls.only("status", "error", "context"):
        if (left := (_error_left(call), _context_left(call))) != (call.error, call.context):
            call.error, call.context = left
            changed.append(call)
    Call.objects.bulk_update(changed, ["error", "context"], batch_size=100)


def _prune_plans(plans: QuerySet[Plan]) -> None:
    PlanStep.objects.filter(plan__in=plans, context__isnull=False).update(preview=None, context=None)
    Delivery.objects.filter(plan__in=plans).delete()
    Notice.objects.filter(plan__in=plans).exclude(status=Notice.Status.PENDING).delete()


def prune_results(before: datetime) -> None:
    """It also goes over calls that were pruned before, since earlier releases left more of them."""
    today = config.latest()
    counting_since = totals.backfill_all(today.policies, revision=today.revision)
    session_history.forget_sources(before)
    _prune_plans(Plan.objects.exclude(status__in=OPEN_PLAN).filter(updated_at__lt=before))
    calls, after = _settled(before).order_by("pk"), dict[str, Any]()
    while batch := list(calls.filter(**after).values_list("pk", flat=True)[:_BATCH]):
        after = {"pk__gt": batch[-1]}
        fresh = list(Call.objects.filter(pk__in=batch, pruned=False).values_list("pk", flat=True))
        with transaction.atomic():
            _remove_quoted_data(Call.objects.filter(pk__in=batch))
            TotalShare.objects.filter(call__in=batch, at__lt=counting_since).delete()
            Call.objects.filter(pk__in=fresh).update(
                result=None, facts=None, headers=None, http=None, cache_key="", pruned=True, undoable=False
            )
            UndoRecord.objects.filter(call__in=fresh).only("pk").delete()
            Preview.objects.filter(call__in=fresh).delete()
            Delivery.objects.filter(call__in=fresh).delete()
            Notice.objects.filter(call__in=fresh).exclude(status=Notice.Status.PENDING).delete()
        search_index.index(Call.objects.filter(pk__in=fresh))


def old_memories(before: datetime) -> QuerySet[Memory]:
    for user in User.objects.all():
        memories.index_recent_calls(user)  # or an old call would bring one back afterwards
    return Memory.objects.filter(updated_at__lt=before)


def delete(rows: QuerySet[Any]) -> None:
    while batch := list(rows.order_by().values_list("pk", flat=True)[:_BATCH]):
        rows.filter(pk__in=batch).delete()
