"""The gateway's own tools. Each is a REST route under another name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from probes.kinds.base import object_schema, text_schema
from reach_platform.accounts.models import Session
from reach_platform.gateway import own_calls, waiting
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.presenting import call_as_json
from reach_platform.gateway.problems import Problem

Answer = dict[str, Any] | Problem
_ID = text_schema("The call's id", format="uuid")


@dataclass(frozen=True)
class OwnTool:
    description: str
    schema: dict[str, Any]
    run: Callable[..., Answer]
    reads: bool = True


def _told(answer: Call | Problem) -> Answer:
    return answer if isinstance(answer, Problem) else call_as_json(answer)


def _get_call(session: Session, id: str, wait: float = 0) -> Answer:
    return _told(waiting.fetch(session, UUID(id), wait=float(wait)) or own_calls.NO_SUCH_CALL)


def _cancel_call(session: Session, id: str) -> Answer:
    return _told(own_calls.cancel(session, UUID(id)))


OWN_TOOLS = {
    "reach_get_call": OwnTool(
        "Fetch an earlier call by its id, such as one that was waiting for approval.",
        object_schema(
            "id",
            id=_ID,
            wait={"type": "number", "minimum": 0, "description": "Seconds to wait for it to end, up to 40"},
        ),
        _get_call,
    ),
    "reach_list_calls": OwnTool(
        "List your calls for this user, newest first.",
        object_schema(
            status=text_schema("Only calls in this state", enum=Status.values),
            cursor=text_schema("The `next` of the previous page", format="uuid"),
            limit={"type": "integer", "minimum": 1, "maximum": own_calls.LARGEST_PAGE},
        ),
        own_calls.page,
    ),
    "reach_cancel_call": OwnTool(
        "Cancel a call that has not started.", object_schema("id", id=_ID), _cancel_call, reads=False
    ),
}
