"""A probe's call back into the gateway. It is an ordinary call, by the same agent for the same user."""

from typing import Any

from probes.connections import release_connection
from reach_platform.accounts.models import Session
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.calls.submit import Ask, submit
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call


def call_from(outer: Call, action: str, params: dict[str, Any]) -> dict[str, Any]:
    session = Session.objects.select_related("key__agent", "agent", "user").get(pk=outer.session_id)
    reason = f"Part of {outer.action_name} ({outer.id})."
    answer = submit(
        Ask(session, action, params, reason=reason, trace_id=outer.trace_id, depth=outer.depth + 1)
    )
    told = {"error": answer.as_json()} if isinstance(answer, Problem) else call_as_json(answer)
    release_connection()
    return told
