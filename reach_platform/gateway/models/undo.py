import uuid
from typing import Any

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import JSONText
from probes import vault
from probes.models import Sealed
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models.calls import Call


class UndoRecord(Sealed):
    """What it takes to undo a write. It holds real values, even of masked fields, so it is encrypted."""

    call = models.OneToOneField(Call, primary_key=True, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"of call {self.call_id}"

    @classmethod
    def content_of(cls, call_id: Any) -> dict[str, Any]:
        """Empty once it is pruned, or its key is lost."""
        return vault.unseal_large(
            cls.objects.filter(call=call_id).values_list("sealed_secrets", flat=True).first() or ""
        )


class UndoBatch(models.Model):
    """An admin's undo of many writes. Its calls run in the order in which they were made."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    agent = models.ForeignKey(Agent, verbose_name=_("agent"), on_delete=models.PROTECT, related_name="+")
    asked_by = models.ForeignKey(
        User, verbose_name=_("requester"), on_delete=models.PROTECT, related_name="+"
    )
    reason = JSONText(_("reason"), default=str)
    plan = JSONText(
        default=list, help_text="The id of each write, newest first, and why it was left out if it was."
    )
    created_at = models.DateTimeField(_("asked"), default=timezone.now)

    class Meta:
        verbose_name, verbose_name_plural = _("bulk undo"), _("bulk undos")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{self._meta.verbose_name.capitalize()}: {self.agent}"  # type: ignore[union-attr]
