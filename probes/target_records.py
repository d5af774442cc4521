"""Keeping what a probe has seen of its target, so that it notices when a protected table is renamed."""

from typing import Any

from django.db import transaction

from probes.models import Probe, TargetRecord


def recall(probe: Probe) -> Any:
    if not (probe.pk and probe.kind.watches_target):
        return None
    record = TargetRecord.objects.filter(probe=probe).first()
    return record and record.seen


def update(probe: Probe, observed: Any) -> None:
    if not (probe.pk and observed and probe.kind.watches_target):
        return
    with transaction.atomic():
        record, _ = TargetRecord.objects.select_for_update().get_or_create(probe=probe)
        record.seen = probe.kind.remember(record.seen, observed)
        record.save()
