"""What is kept for programs that call through `/via` or MCP."""

from django.db import models
from django.utils import timezone

from audit.fields import JSONText
from probes.models import Probe


class UnmatchedRequest(models.Model):
    """A kind of request that no action takes. It holds names, and no values."""

    probe = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="unmatched", db_index=False)
    method = models.CharField(max_length=10)
    path = models.CharField(max_length=300, help_text="With a placeholder for what looks like an id.")
    entry = JSONText(help_text="An action that would take it, as in a manifest.")
    count = models.PositiveIntegerField(default=1)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-seen_at"]
        constraints = [
            models.UniqueConstraint(fields=["probe", "method", "path"], name="one_row_for_each_request")
        ]

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


class PackPart(models.Model):
    """A piece of a pushed pack. It is in the database so that any worker can send it, after any restart."""

    key = models.CharField(max_length=64)
    number = models.PositiveIntegerField()
    data = models.BinaryField()
    stored_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["key", "number"], name="one_part_each")]

    def __str__(self) -> str:
        return f"part {self.number} of {self.key[:8]}"


class Signal(models.Model):
    """A word to a running call from another request, which any process may have taken: an answer, or "stop"."""

    key = models.CharField(max_length=64, primary_key=True)
    value = JSONText()
    sent_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.key
