"""A probe's score: 0.4 health, 0.3 security, 0.2 documentation and 0.1 latency."""

from datetime import timedelta
from statistics import fmean

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_noop

from audit.chain import record
from audit.models import Kind
from probes.models import Probe
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Alert, Check, ProbeHealth
from reach_platform.gateway.models.health import OPEN_FROM, PILOT_FROM, grade_of
from reach_platform.gateway.monitoring.health import HealthResult, check_probe
from reach_platform.gateway.monitoring.latency import p95

WEIGHTS = {
    gettext_noop("health"): 0.4,
    gettext_noop("security"): 0.3,
    gettext_noop("documentation"): 0.2,
    gettext_noop("latency"): 0.1,
}
CHECK_SECONDS = 8
_LATENCY_GRADES = ((500, 1.0), (1000, 0.8), (3000, 0.5), (10_000, 0.2))  # p95 in ms, up to
_CHECK_WEIGHTS = (16, 8, 4, 2, 1)  # newest first
_ALARMING_DROP = 0.1
_AFTER_FAILURE = timedelta(seconds=30)
_WEEK = timedelta(days=7)

Part = tuple[float, str]  # its value, and how to raise it


def _health_and_latency(probe: Probe, checked: HealthResult) -> tuple[Part, Part]:
    earlier = probe.checks.filter(revision=probe.revision).values_list("ok", "latency_ms")
    checks = [(checked.health.ok, checked.latency_ms), *earlier[: len(_CHECK_WEIGHTS) - 1]]
    recent = probe.calls.filter(
        updated_at__gt=timezone.now() - timedelta(hours=1), target_failed__isnull=False
    )
    calls = [
        (not bad, took)
        for bad, took in recent.order_by("-updated_at").values_list("target_failed", "duration_ms")[:100]
    ]
    shares = [fmean([ok for ok, _ in checks], _CHECK_WEIGHTS[: len(checks)])]
    shares += [fmean(ok for ok, _ in calls)] if calls else []
    fix = (
        gettext_noop("Recent calls or checks have failed.")
        if checked.health.ok
        else f"Fix the failing check: {checked.health.detail}"
    )

    times = [took or 0 for ok, took in checks + calls if ok]
    grade = next((grade for most, grade in _LATENCY_GRADES if p95(times) <= most), 0) if times else 0
    return (fmean(shares), fix), (grade, f"Speed the target up: its p95 is {p95(times or [0])} ms.")


def _documentation(probe: Probe) -> Part:
    described: dict[str, bool] = {}
    for action in probe.actions.filter(is_active=True):
        described[action.name] = bool(action.description.strip())
        for name, schema in action.parameters.get("properties", {}).items():
            text = schema.get("description", "") if isinstance(schema, dict) else ""
            described[f"{action.name}.{name}"] = bool(text.strip())
    lacking = [name for name, has in described.items() if not has]
    return fmean(described.values()) if described else 1, f"Add a description to {', '.join(lacking[:3])}."


def _weighted(values: dict[str, float]) -> float:
    return round(sum(WEIGHTS[name] * value for name, value in values.items()), 2)


def score_probe(probe: Probe, *, actor: str, full: bool = False) -> Check:
    checked = check_probe(probe, timeout=CHECK_SECONDS, actor=actor)
    if checked.health.ok and (checked.latency_ms or 0) > _LATENCY_GRADES[0][0]:
        # The first may have started the sandbox.
        checked = check_probe(probe, timeout=CHECK_SECONDS, actor=actor)
    health, latency = _health_and_latency(probe, checked)
    security = probe.kind.security(probe.secrets)
    parts = dict(zip(WEIGHTS, (health, security, _documentation(probe), latency), strict=True))
    values = {name: value for name, (value, _) in parts.items()}
    worst = max(parts, key=lambda name: WEIGHTS[name] * (1 - values[name]))
    check = Check(
        probe=probe,
        full=full,
        revision=probe.revision,
        ok=checked.health.ok,
        detail=checked.detail,
        latency_ms=checked.latency_ms,
        score=_weighted(values),
        parts={name: round(value, 2) for name, value in values.items()},
        advice=parts[worst][1] if values[worst] < 1 else gettext_noop("Nothing to fix."),
    )
    check.advice = checked.health.detail.partition("Warning: ")[2] or check.advice
    as_is, if_well = check.score, _weighted(values | {"health": 1, "latency": 1})
    if guard := checked.health.ineffective_guard:
        # It costs the grade but not the exposure: a spare entry in `denied_tables` must not close a probe.
        check.score, check.advice = _weighted(values | {"security": 0}), guard
        check.parts["security"] = 0
    _store(check, as_is=as_is, if_well=if_well, actor=actor)
    return check


def _store(check: Check, *, as_is: float, if_well: float, actor: str) -> None:
    probe, score, now = check.probe, check.score, timezone.now()
    with transaction.atomic():
        health = ProbeHealth.objects.select_for_update().get(probe=probe)
        check.save()
        # Once open, only its configuration can close it. An outage is the breaker's business.
        judged = if_well if health.has_been_open else as_is
        exposure_by_score = "open" if judged >= OPEN_FROM else "pilot" if judged >= PILOT_FROM else "closed"
        ProbeHealth.objects.filter(probe=probe).update(
            score=score,
            exposure_by_score=exposure_by_score,
            has_been_open=health.has_been_open or as_is >= OPEN_FROM,
            check_due_at=health.check_due_at if check.ok else min(health.check_due_at, now + _AFTER_FAILURE),
        )
        was = health.score
        if (was, health.exposure_by_score) != (score, exposure_by_score):
            body = {
                "score": score,
                "was": was,
                "parts": check.parts,
                "earned": exposure_by_score,
                "advice": check.advice,
            }
            record(Kind.PROBE_SCORED, body, actor=actor, probe=probe.slug)
        if was is not None and score > was and score >= OPEN_FROM and check.ok:
            probe.alerts.filter(kind=Alert.Kind.SCORE, is_open=True).update(is_open=False)
        fell = (
            was is not None
            and score < was
            and (round(was - score, 2) >= _ALARMING_DROP or grade_of(was) != check.grade)
        )
        if fell and not probe.alerts.filter(
            kind=Alert.Kind.SCORE, is_open=True, created_at__gt=now - timedelta(hours=1)
        ):
            notifications.raise_alert(
                Alert.Kind.SCORE, probe, f"The score of {probe} fell from {was} to {score}."
            )


def claim_due() -> list[int]:
    """The probes to check now: new ones, changed ones, and those whose turn it is."""
    if not settings.REACH_CHECK_SECONDS:
        return []
    now = timezone.now()
    due = ProbeHealth.objects.filter(check_due_at__lte=now, probe__state=Probe.State.ACTIVE)
    following = now + timedelta(seconds=settings.REACH_CHECK_SECONDS)
    return [
        pk
        for pk in list(due.values_list("pk", flat=True))
        if due.filter(pk=pk).update(check_due_at=following)
    ]


def scheduled_check(probe_id: int) -> None:
    probe, week_ago = Probe.objects.get(pk=probe_id), timezone.now() - _WEEK
    score_probe(probe, actor="scheduler", full=not probe.checks.filter(full=True, at__gt=week_ago).exists())
    probe.checks.filter(full=False, at__lt=week_ago).delete()
