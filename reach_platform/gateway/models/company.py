"""Changes that wait for a second person, and what each day's calls add up to."""

from django.db import models

from approvals.models import Approval
from audit.fields import JSONText
from probes.models import Probe, Sealed
from reach_platform.accounts.models import User


class ChangeRequest(Sealed):
    """A change that was tried and taken back. Its secrets are what the rows hold beside their state."""

    approval = models.OneToOneField(Approval, on_delete=models.PROTECT, related_name="change")
    rows = JSONText(help_text="Each row's model, name, and state before and after.")
    effect = JSONText(help_text="The recorded calls that would have been decided otherwise.")
    by_admin = models.BooleanField()
    fault = models.TextField(blank=True, help_text="Why it could no longer be made.")

    def __str__(self) -> str:
        return self.approval.summary

    @property
    def user(self) -> User:
        return self.approval.requester


class DayUsage(models.Model):
    """One probe's calls on one day in UTC, for one agent, person, department or action, or for all."""

    day = models.DateField()
    by = models.CharField(max_length=10)
    key = models.BigIntegerField(null=True, help_text="The id of that agent, person and so on.")
    probe = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="+", db_index=False)
    calls = models.IntegerField()
    writes = models.IntegerField()
    denied = models.IntegerField()
    approvals = models.IntegerField()
    result_bytes = models.BigIntegerField()
    approved = models.IntegerField()
    seconds_waited = models.BigIntegerField(help_text="By those that were approved.")

    class Meta:
        indexes = [models.Index(fields=["by", "day"], name="usage_by_day")]

    def __str__(self) -> str:
        return f"{self.day} by {self.by}"
