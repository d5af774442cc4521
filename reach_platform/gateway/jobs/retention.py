"""Removing old results and memory. Calls and their idempotency keys stay, so nothing can run again."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from reach_platform.accounts.models import User
from reach_platform.gateway.calls import search_index
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import (
    UNFINISHED,
    Call,
    Delivery,
    FactUse,
    Memory,
    Notice,
    Preview,
    Status,
    UndoRecord,
)

_BATCH = 1000


def old_results(before: datetime) -> QuerySet[Call]:
    settled = Call.objects.exclude(status__in=[*UNFINISHED, Status.UNKNOWN]).exclude(
        question__status="pending"
    )
    settled = settled.exclude(
        pk__in=Call.objects.filter(undoes__isnull=False, status__in=UNFINISHED).values("undoes")
    )
    return settled.filter(created_at__lt=before, updated_at__lt=before, pruned=False)


def prune_results(before: datetime) -> None:
    calls, since = old_results(before).order_by("created_at"), dict[str, Any]()
    while batch := dict(calls.filter(**since).values_list("pk", "created_at")[:_BATCH]):
        since = {"created_at__gte": max(batch.values())}
        with transaction.atomic():
            Call.objects.filter(pk__in=batch).update(
                result=None, facts=None, headers=None, cache_key="", pruned=True, undoable=False
            )
            UndoRecord.objects.filter(call__in=batch).only("pk").delete()
            FactUse.objects.filter(call__in=batch).delete()
            Preview.objects.filter(call__in=batch).delete()
            Delivery.objects.filter(call__in=batch).delete()
            Notice.objects.filter(call__in=batch).exclude(status=Notice.Status.PENDING).delete()
        search_index.index(Call.objects.filter(pk__in=batch))


def old_memories(before: datetime) -> QuerySet[Memory]:
    for user in User.objects.all():
        memories.index_recent_calls(user)  # or an old call would bring one back afterwards
    return Memory.objects.filter(updated_at__lt=before)


def delete(rows: QuerySet[Any]) -> None:
    while batch := list(rows.order_by().values_list("pk", flat=True)[:_BATCH]):
        rows.filter(pk__in=batch).delete()
