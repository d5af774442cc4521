import uuid

from django.db import models
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import JSONText
from probes.models import Action
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models.calls import Call


class StandingApprovalQuerySet(models.QuerySet["StandingApproval"]):
    def in_force(self) -> "StandingApprovalQuerySet":
        return self.filter(withdrawn_at=None, expires_at__gt=timezone.now(), used__lt=F("most_calls"))


class StandingApproval(models.Model):
    """One person's vote, given in advance, on calls like the one that they approved."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    reviewer = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    on_behalf_of = models.ForeignKey(User, null=True, on_delete=models.PROTECT, related_name="+")
    call = models.ForeignKey(Call, on_delete=models.PROTECT, related_name="+")
    action = models.ForeignKey(Action, on_delete=models.PROTECT, related_name="+")
    requester = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    agent = models.ForeignKey(Agent, on_delete=models.PROTECT, related_name="+")
    fixed = JSONText(default=dict)
    caps = JSONText(default=dict)
    free = JSONText(default=list, help_text="The parameters that may differ.")
    reasons = JSONText(default=list, help_text="Why its call waited.")
    own_reasons = JSONText(default=list, help_text="Those of the reasons that this vote could answer.")
    terms = models.CharField(max_length=64, help_text="Signs the configuration that it was given under.")
    most_calls = models.PositiveIntegerField()
    used = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    withdrawn_at = models.DateTimeField(null=True)

    objects = StandingApprovalQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("standing approval"), _("standing approvals")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{self.reviewer}: {self.action}"

    @property
    def voter(self) -> User:
        """Whose vote it casts."""
        return self.on_behalf_of or self.reviewer
