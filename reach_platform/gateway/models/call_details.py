"""What surrounds a call that involves people or pages."""

import uuid

from django.db import models
from django.utils import timezone

from audit.fields import JSONText
from probes.models import Probe
from reach_platform.accounts.models import Session, User
from reach_platform.gateway.models.calls import Call


class Preview(models.Model):
    call = models.OneToOneField(Call, primary_key=True, on_delete=models.CASCADE, related_name="preview")
    source = models.CharField(max_length=64)
    data = JSONText(null=True)
    error = JSONText(null=True)
    seal = models.CharField(max_length=64, blank=True, help_text="A keyed digest of the unmasked data.")
    masked_seals = JSONText(null=True, help_text="Likewise of each masked field.")
    changes = JSONText(null=True, help_text="How the data differs from what was first approved.")
    taken_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return f"preview of {self.call}"


class Notice(models.Model):
    class Status(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"
        DROPPED = "dropped"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    via = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="+")
    recipient = models.ForeignKey(User, null=True, on_delete=models.CASCADE, related_name="+")
    call = models.ForeignKey(Call, null=True, on_delete=models.CASCADE, related_name="+")
    plan = models.ForeignKey("Plan", null=True, on_delete=models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, blank=True, help_text="Of the version that it asks to review.")
    text = JSONText()
    link = models.TextField()
    address = models.TextField(blank=True, default="", help_text="In place of the recipient's own.")
    only_for = models.TextField(blank=True, default="", help_text="The one person who sees it in a channel.")
    # A card is sent again, as an update, whenever its request has moved on from `shown`.
    is_card = models.BooleanField(default=False, help_text="Until it shows the outcome.")
    shown = models.TextField(blank=True, default="")
    takes_votes = models.BooleanField(default=False, help_text="Whether it has had buttons.")
    message_id = models.TextField(blank=True, default="")
    workspace = JSONText(default=list)
    status = models.CharField(max_length=7, choices=Status, default=Status.PENDING.value)
    attempts = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(fields=["status", "due_at"]),
            models.Index(fields=["status"], condition=models.Q(is_card=True), name="live_cards"),
        ]

    def __str__(self) -> str:
        return f"notice to {self.recipient or self.via}"


class Page(models.Model):
    """Which worker has a session's browser page."""

    session = models.ForeignKey(Session, on_delete=models.CASCADE, related_name="+")
    probe = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="+")
    host = models.CharField(max_length=64)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "probe"], name="one_page_each")]

    def __str__(self) -> str:
        return f"{self.probe} on {self.host}"
