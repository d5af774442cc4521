"""How probes are doing."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import JSONText
from probes.models import Probe
from reach_platform.gateway.models.calls import Call

OPEN_FROM, PILOT_FROM = 0.8, 0.6


def grade_of(score: float) -> str:
    return "A" if score >= OPEN_FROM else "B" if score >= 0.7 else "C"


class ProbeHealth(models.Model):
    """What changes without anyone editing the probe. Written only by UPDATE, a few columns at a time."""

    probe = models.OneToOneField(Probe, primary_key=True, on_delete=models.CASCADE, related_name="health")

    trial_at = models.DateTimeField(null=True, help_text="Set while the breaker is open.")
    tripped_by_hand = models.BooleanField(default=False)
    closed_at = models.DateTimeField(default=timezone.now)

    cache_epoch = models.BigIntegerField(default=0)

    score = models.FloatField(null=True)
    exposure_by_score = models.CharField(
        max_length=8, choices=Probe.Exposure, default=Probe.Exposure.OPEN.value
    )
    has_been_open = models.BooleanField(default=False)
    check_due_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"health of {self.probe}"

    @property
    def exposure(self) -> str:
        return self.exposure_by_score if self.probe.exposure == Probe.Exposure.AUTO else self.probe.exposure


class Check(models.Model):
    """One health check, and the score that followed. Those of a full scan are kept for good."""

    probe = models.ForeignKey(Probe, verbose_name=_("probe"), on_delete=models.CASCADE, related_name="checks")
    at = models.DateTimeField(default=timezone.now)
    full = models.BooleanField()
    revision = models.PositiveIntegerField()
    ok = models.BooleanField()
    latency_ms = models.PositiveIntegerField(null=True)
    score = models.FloatField()
    parts = JSONText()
    detail = JSONText(default=str)
    advice = JSONText(default=str)

    class Meta:
        ordering = ["-at"]
        indexes = [models.Index(fields=["probe", "at"])]

    def __str__(self) -> str:
        return f"{self.probe}: {self.score}"

    @property
    def grade(self) -> str:
        return grade_of(self.score)


class Alert(models.Model):
    class Kind(models.TextChoices):
        SCORE = "score_drop", _("Score fell")
        BREAKER = "breaker_open", _("Breaker opened")
        DEFINITION = "definition", _("Tool withheld")
        UNKNOWN = "unknown_outcome", _("Outcome unknown")
        GUARD = "ineffective_guard", _("Guard protects nothing")
        SIGN_IN = "sign_in", _("Sign-in provider")
        STRANDED = "stranded", _("Approver missing")
        PLAN = "plan_stopped", _("Plan stopped")
        MIRROR = "mirror", _("Audit file not written")

    kind = models.CharField(_("kind"), max_length=20, choices=Kind)
    probe = models.ForeignKey(
        Probe, verbose_name=_("probe"), null=True, on_delete=models.CASCADE, related_name="alerts"
    )
    call = models.ForeignKey(
        Call, verbose_name=_("call"), null=True, on_delete=models.CASCADE, related_name="alerts"
    )
    plan = models.ForeignKey(
        "Plan", verbose_name=_("plan"), null=True, on_delete=models.CASCADE, related_name="alerts"
    )
    message = models.TextField(_("message"))
    created_at = models.DateTimeField(_("raised"), default=timezone.now)
    is_open = models.BooleanField(_("open"), default=True)

    class Meta:
        verbose_name, verbose_name_plural = _("alert"), _("alerts")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.message
