from typing import Any

from django.db import models

from probes import vault
from probes.models import Sealed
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
