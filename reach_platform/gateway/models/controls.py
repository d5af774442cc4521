"""What holds a runaway agent back."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.actors import history
from audit.fields import JSONText
from probes.configured import Configured
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models.calls import Call


class Policy(Configured):
    """One file of `policies/`, or one made in the admin. Each applies on its own."""

    slug = models.CharField(_("id"), max_length=200, unique=True)
    is_active = models.BooleanField(_("active"), default=True)
    timezone = models.CharField(_("time zone"), max_length=64, default="UTC")
    trusted_networks = JSONText(default=list, blank=True)
    sensitive_windows = JSONText(default=list, blank=True)
    rules = JSONText(default=list, blank=True)
    suspend_after = models.PositiveIntegerField(null=True, blank=True)
    suspend_for = models.CharField(max_length=32, blank=True)
    history = history(excluded_fields=["applied"])

    class Meta:
        verbose_name, verbose_name_plural = _("policy"), _("policies")
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug


class Tally(models.Model):
    """What one call adds to one rule's total. Derived from the call, and made when first needed."""

    total = models.CharField(max_length=32)
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="tallies")
    group = models.CharField(max_length=32)
    amount = models.TextField()  # exact decimal text

    class Meta:
        constraints = [models.UniqueConstraint(fields=["total", "call"], name="counted_once")]
        indexes = [models.Index(fields=["total", "group"])]

    def __str__(self) -> str:
        return self.amount


class RuleHit(models.Model):
    """A rule applied to a call when that was asked. The call's `context` says the same, but cannot be searched."""

    policy = models.CharField(max_length=200)
    rule = models.CharField(max_length=100)
    then = models.CharField(max_length=7)
    watch = models.BooleanField()
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="+", db_index=False)
    at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.policy}/{self.rule}"


class FactUse(models.Model):
    """A write that started on the strength of a fact. For each fact, the latest stays, and any that is unknown."""

    key = models.CharField(max_length=64, db_index=True, help_text="The likeness of the fact's read.")
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return self.key


class Hit(models.Model):
    """One use of a rate limit, until it leaves the window."""

    key = models.CharField(max_length=100)
    expires_at = models.FloatField(help_text="Unix time.")

    class Meta:
        indexes = [models.Index(fields=["key", "expires_at"])]

    def __str__(self) -> str:
        return self.key


class Suspension(models.Model):
    agent = models.ForeignKey(Agent, verbose_name=_("agent"), on_delete=models.CASCADE, related_name="+")
    user = models.ForeignKey(User, verbose_name=_("user"), on_delete=models.CASCADE, related_name="+")
    created_at = models.DateTimeField(_("since"), default=timezone.now)
    until = models.DateTimeField(_("until"))

    class Meta:
        verbose_name, verbose_name_plural = _("suspension"), _("suspensions")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{self.agent} for {self.user}"
