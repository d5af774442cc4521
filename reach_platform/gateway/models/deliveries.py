import uuid

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from reach_platform.accounts.models import Agent
from reach_platform.gateway.models.calls import Call
from reach_platform.gateway.models.plans import Plan


class Delivery(models.Model):
    """One `call.ended` or `plan.ended` event. Its id is the `webhook-id`, the same in every attempt."""

    class Status(models.TextChoices):
        WAITING = "waiting", _("The call has not ended")
        PENDING = "pending", _("Being sent")
        DELIVERED = "delivered", _("Delivered")
        FAILED = "failed", _("Failed")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    agent = models.ForeignKey(
        Agent, verbose_name=_("agent"), on_delete=models.CASCADE, related_name="deliveries"
    )
    call = models.ForeignKey(
        Call, verbose_name=_("call"), null=True, on_delete=models.CASCADE, related_name="deliveries"
    )
    plan = models.ForeignKey(
        Plan, verbose_name=_("plan"), null=True, on_delete=models.CASCADE, related_name="deliveries"
    )
    status = models.CharField(_("status"), max_length=9, choices=Status)
    held_back = models.BooleanField(
        default=False
    )  # nobody knows yet whether the agent's answer has the outcome
    attempts = models.PositiveSmallIntegerField(_("attempts"), default=0)
    answer = models.CharField(_("last answer"), max_length=200, blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    due_at = models.DateTimeField(_("next attempt"), default=timezone.now)

    class Meta:
        verbose_name, verbose_name_plural = _("event delivery"), _("event deliveries")
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["status", "due_at"])]

    def __str__(self) -> str:
        return f"{self.type} {str(self.call_id or self.plan_id)[:8]}"

    @property
    def type(self) -> str:
        return "call.ended" if self.call_id else "plan.ended"
