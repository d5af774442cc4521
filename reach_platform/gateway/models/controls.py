"""What holds a runaway agent back."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.actors import history
from audit.fields import JSONText
from probes.configured import Configured, GroupGrant, UserGrant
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
        permissions = [("own_policy", "Manages it")]

    def __str__(self) -> str:
        return self.slug


class PolicyUserGrant(UserGrant):
    content_object = models.ForeignKey(Policy, on_delete=models.CASCADE, related_name="user_grants")


class PolicyGroupGrant(GroupGrant):
    content_object = models.ForeignKey(Policy, on_delete=models.CASCADE, related_name="group_grants")


class TotalShare(models.Model):
    """What one call adds to a rule's total. These are inserted under the audit head's lock, so ids rise by commit."""

    total = models.CharField(max_length=32)
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="total_shares")
    group = models.CharField(max_length=32)
    amount = models.TextField()  # exact decimal text
    at = models.DateTimeField(help_text="When the call was asked.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["total", "call"], name="one_share_each")]
        indexes = [models.Index(fields=["total", "group", "at"], name="shares_of_group")]

    def __str__(self) -> str:
        return self.amount


class TotalBackfill(models.Model):
    """When the calls that were made without a rule's total were last given their shares of it."""

    name = models.CharField(max_length=32, primary_key=True)
    revision = models.BigIntegerField()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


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


class Turn(models.Model):
    """A write's turn on a fact or a record. It is held from the write's start until its outcome is known."""

    HELD = 2**62

    key = models.CharField(max_length=64)
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="+")
    released_after = models.BigIntegerField(default=HELD, help_text="The last audit event while it was held.")
    taken_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        indexes = [models.Index(fields=["key", "released_after"], name="turns_on")]

    def __str__(self) -> str:
        return self.key


class RateUse(models.Model):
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
