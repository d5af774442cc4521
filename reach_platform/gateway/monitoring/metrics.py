"""Prometheus metrics. They are read from the database, so every server gives the whole installation's."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Count, Min
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from audit.models import Event, Head
from probes.models import Probe
from reach_platform.gateway.models import UNFINISHED, Alert, Call, ProbeHealth, Status
from reach_platform.gateway.state import kind_of

_LATELY = timedelta(minutes=5)
_MOST_TIMED = 10_000
_QUANTILES = (0.5, 0.95, 0.99)
_OPEN = (*UNFINISHED, Status.UNKNOWN)
_OUTCOMES = {kind_of(status).value: status.value for status in Status if status not in UNFINISHED}


class Metrics(Collector):
    def __init__(self) -> None:
        self._lock, self._counted_to = threading.Lock(), 0
        self._events = Counter[tuple[str, str]]()

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from _open_calls()
        yield _durations()
        yield from _standings()

    def _counters(self) -> Iterator[Metric]:
        with self._lock:
            # Events commit in the order of their numbers, so each is counted once.
            head = Head.objects.get().seq
            new = Event.objects.filter(seq__gt=self._counted_to, seq__lte=head).values_list("probe", "kind")
            self._events.update({(probe, kind): n for probe, kind, n in new.annotate(n=Count("*"))})
            self._counted_to, counts = head, sorted(self._events.items())
        events = CounterMetricFamily("reach_audit_events", "Audit events.", labels=["probe", "kind"])
        calls = CounterMetricFamily("reach_calls", "Calls that have ended.", labels=["probe", "status"])
        for (probe, kind), count in counts:
            events.add_metric([probe, kind], count)
            if kind in _OUTCOMES:
                calls.add_metric([probe, _OUTCOMES[kind]], count)
        yield from (calls, events)


def _open_calls() -> Iterator[Metric]:
    rows = Call.objects.filter(status__in=_OPEN).order_by().values_list("status")
    found = {status: (n, since) for status, n, since in rows.annotate(n=Count("*"), since=Min("updated_at"))}
    now = timezone.now()
    counts = GaugeMetricFamily("reach_open_calls", "Calls that are not settled.", labels=["status"])
    ages = GaugeMetricFamily("reach_oldest_open_call_seconds", "The longest in its state.", labels=["status"])
    for status in _OPEN:
        count, since = found.get(status, (0, now))
        counts.add_metric([status.value], count)
        ages.add_metric([status.value], (now - since).total_seconds())
    yield from (counts, ages)


def _durations() -> Metric:
    sent = Call.objects.filter(created_at__gt=timezone.now() - _LATELY, duration_ms__isnull=False)
    timings = defaultdict(list)
    for probe, milliseconds in sent.values_list("probe__slug", "duration_ms")[:_MOST_TIMED]:
        timings[probe].append((milliseconds or 0) / 1000)
    durations = GaugeMetricFamily(
        "reach_target_seconds",
        "How long targets took in the last five minutes.",
        labels=["probe", "quantile"],
    )
    for probe, seconds in timings.items():
        seconds.sort()
        for quantile in _QUANTILES:
            durations.add_metric([probe, str(quantile)], seconds[int(quantile * len(seconds))])
    return durations


def _standings() -> Iterator[Metric]:
    breakers = GaugeMetricFamily("reach_breaker_open", "1 while a breaker is open.", labels=["probe"])
    scores = GaugeMetricFamily("reach_probe_score", "A probe's score, from 0 to 1.", labels=["probe"])
    active = ProbeHealth.objects.filter(probe__state=Probe.State.ACTIVE)
    for probe, trial_at, score in active.values_list("probe__slug", "trial_at", "score"):
        breakers.add_metric([probe], trial_at is not None)
        if score is not None:
            scores.add_metric([probe], score)
    alerts = Alert.objects.filter(is_open=True).count()
    yield from (breakers, scores, GaugeMetricFamily("reach_open_alerts", "Alerts that are open.", alerts))
