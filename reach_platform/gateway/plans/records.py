"""A plan in the records: its receipt."""

from uuid import UUID

from audit.receipts import receipt_for
from reach_platform.gateway.models import PlanStep


def receipt_of(call_or_plan: str) -> str:
    """A plan's holds the events of its steps, their previews and their undos too. Raises NoReceipt."""
    calls = PlanStep.objects.filter(plan=UUID(call_or_plan)).values_list("call_id", "undo_call_id")
    return receipt_for(call_or_plan, *(str(call_id) for pair in calls for call_id in pair))
