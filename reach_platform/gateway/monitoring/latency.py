"""What actions really cost, from their latest calls."""

from datetime import timedelta
from statistics import fmean

from django.utils import timezone

from probes.models import Action
from reach_platform.gateway.models import Call, Status

_SAMPLE = 100
_LOOKBACK = timedelta(seconds=30)  # several sweeps, so that a late one misses nothing
_BYTES_PER_TOKEN = 4


def tokens_in(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)


def p95(values: list[int]) -> int:
    return sorted(values)[(len(values) * 95 - 1) // 100]


def measure_recent() -> None:
    ended = Call.objects.filter(
        status__in=(Status.SUCCEEDED, Status.FAILED), updated_at__gt=timezone.now() - _LOOKBACK
    )
    for action in Action.objects.filter(pk__in=ended.values("action")).only("measured"):
        sent = Call.objects.filter(action=action, duration_ms__isnull=False).order_by("-created_at")
        if not (sample := list(sent.values_list("duration_ms", "result_bytes")[:_SAMPLE])):
            continue
        latencies = [latency or 0 for latency, _ in sample]
        size = round(fmean([size for _, size in sample if size is not None] or [0]))
        measured = {
            "calls": len(sample),
            "latency_ms": round(fmean(latencies)),
            "p95_ms": p95(latencies),
            "result_bytes": size,
            "tokens": tokens_in(size),
        }
        if measured != action.measured:
            Action.objects.filter(pk=action.pk).update(measured=measured)
