"""The part of the migration to typed reasons that needs today's models, and so runs once all have been applied."""

from typing import Any

from agent_reach import exact_json
from audit.signing import is_signed
from reach_platform.gateway.models import CANCELLABLE, Call
from reach_platform.gateway.review.digest import binding_of


def bind_waiting_calls(*, plan: Any = (), **_: Any) -> None:
    """Release 0.1 signed only a digest. Each call that it still matches gets a binding, and keeps its votes."""
    if not any(migration.name.endswith("_one_pipeline") for migration, _backwards in plan):
        return
    for call in Call.objects.filter(status__in=CANCELLABLE, approval__isnull=False, binding=""):
        action, probe, user = call.action, call.action.probe, call.user
        terms = [str(call.id), call.agent_id, call.user_id, call.params, action.pk, call.round]
        terms += [action.revision, action.definition, probe.revision, probe.type, probe.config]
        terms += [user.username, user.department and user.department.name]
        if call.approval and is_signed("approval", exact_json.canonical(terms), call.approval.digest):
            call.binding = binding_of(call, action, call.approval.digest)
            call.save(update_fields=["binding"])
