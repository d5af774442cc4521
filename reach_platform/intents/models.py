import uuid

from django.db import models
from django.utils import timezone

from audit.fields import JSONText
from reach_platform.accounts.models import Agent, User


class Vector(models.Model):
    """The embedding of one text about an action."""

    digest = models.CharField(max_length=64, primary_key=True)  # of the model and the text
    data = models.BinaryField()

    def __str__(self) -> str:
        return self.digest


class Intent(models.Model):
    """One request in words, as far as it has got."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    trace_id = models.CharField(max_length=32)
    agent = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+", db_index=False)
    turns = JSONText(default=list, help_text="What the user said, and the question that each turn answers.")
    kind = models.CharField(max_length=16, blank=True)
    steps = JSONText(default=list)
    calls = JSONText(default=list, help_text="The id of the call of each step that has one.")
    draft = JSONText(null=True, help_text="The next step's action and parameters, so far.")
    prompt_tokens = models.PositiveIntegerField(default=0)
    completion_tokens = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    busy_until = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return str(self.id)

    @property
    def words(self) -> str:
        """The user's own, and nothing that a model wrote."""
        return "\n".join(turn["text"] for turn in self.turns)
