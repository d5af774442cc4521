"""What is kept for a model's sake: a session's notes, and a person's memory."""

import uuid

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import JSONText
from reach_platform.accounts.models import Session, User
from reach_platform.gateway.models.calls import Call


class SessionMark(models.Model):
    """A label or an action whose result has reached a conversation. Calls that end together may repeat a row."""

    class Kind(models.TextChoices):
        LABEL = "labels"
        SUCCEEDED = "actions"
        FAILED = "failed"
        EXPECTED = (
            "expects"  # a write that the user's request needs. With no name, it says that there is a list.
        )

    conversation = models.UUIDField()
    kind = models.CharField(max_length=7, choices=Kind)
    name = models.CharField(max_length=64)

    class Meta:
        indexes = [models.Index(fields=["conversation", "kind", "name"], name="seen_in")]

    def __str__(self) -> str:
        return self.name


class Note(models.Model):
    session = models.ForeignKey(Session, on_delete=models.CASCADE, related_name="notes", db_index=False)
    key = models.CharField(max_length=64)
    value = JSONText()
    labels = JSONText(null=True, help_text="Those of the session when it wrote this.")
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-updated_at"]
        constraints = [models.UniqueConstraint(fields=["session", "key"], name="one_note_each")]

    def __str__(self) -> str:
        return self.key


class Memory(models.Model):
    """An explicit entry, or a call that succeeded."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="memories", db_index=False)
    fingerprint = models.CharField(max_length=64)
    text = JSONText(_("text"))
    action_name = models.CharField(_("action"), max_length=64, blank=True)
    params = JSONText(null=True)
    labels = JSONText(null=True, help_text="Those of the session that it came from.")
    updated_at = models.DateTimeField(_("remembered"), default=timezone.now)
    sources = JSONText(
        null=True, help_text="Those of its values that came from the user or a trusted result."
    )
    # In this row, so that deleting a memory leaves nothing of it.
    vector = models.BinaryField(null=True)
    vector_model = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["-updated_at"]
        verbose_name, verbose_name_plural = _("memory"), _("memories")
        constraints = [models.UniqueConstraint(fields=["user", "fingerprint"], name="remembered_once")]

    def __str__(self) -> str:
        return str(self.id)[:8]


class SourceRecord(models.Model):
    """One thing that a conversation was given, or wrote. A result's text stays in its call."""

    class Kind(models.TextChoices):
        WORDS = "words"
        RESULT = "result"
        WRITE = "write"
        CONFIRMED = "confirmed"  # the user confirmed the values that held this call
        MEMORY = "memory"

    conversation = models.UUIDField()
    kind = models.CharField(max_length=9, choices=Kind)
    call = models.ForeignKey(Call, null=True, on_delete=models.CASCADE, related_name="+", db_constraint=False)
    memory = models.ForeignKey(Memory, null=True, on_delete=models.CASCADE, related_name="+", db_index=False)
    text = JSONText(null=True)
    at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        indexes = [
            models.Index(fields=["conversation", "id"], name="records_of_conversation"),
            models.Index(
                fields=["memory"], condition=models.Q(memory__isnull=False), name="records_of_memory"
            ),
        ]

    def __str__(self) -> str:
        return self.kind


class MemoryMark(models.Model):
    """The audit event up to which a person's calls have been taken into their memory."""

    user = models.OneToOneField(User, primary_key=True, on_delete=models.CASCADE, related_name="+")
    seq = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"{self.user} at #{self.seq}"
