"""Events in words, for `reach trace`, `reach logs` and the admin's timeline."""

from dataclasses import dataclass
from typing import Any

from agent_reach import exact_json
from agent_reach.text import visible
from audit.models import Event, Kind

_HEADLINES = {
    Kind.CALL_REFUSED: "Refused",
    Kind.CALL_DRY_RUN: "Dry run",
    Kind.CALL_REPEATED: "Asked again; answered with this call",
    Kind.CALL_DENIED: "Denied",
    Kind.CALL_WAITING: "Held; waiting for approval",
    Kind.CALL_REVIEWED: "Reviewed",
    Kind.CALL_QUEUED: "Queued",
    Kind.CALL_REJECTED: "Rejected",
    Kind.CALL_EXPIRED: "Expired without a decision",
    Kind.CALL_CANCELLED: "Cancelled",
    Kind.CALL_RUNNING: "Checks passed; running",
    Kind.CALL_ANSWERED: "The target answered",
    Kind.CALL_SUCCEEDED: "Succeeded",
    Kind.CALL_FAILED: "Failed",
    Kind.CALL_UNKNOWN: "Outcome unknown",
    Kind.REVIEW_REFUSED: "Review refused",
    Kind.SNAPSHOT_REQUESTED: "Snapshot requested",
    Kind.SNAPSHOT_TAKEN: "Snapshot stored",
    Kind.READ_RETRIED: "Read tried again",
    Kind.TOKEN_REQUESTED: "Access token requested",
    Kind.CREDENTIAL_CHANGED: "Personal credential changed",
    Kind.CHECK_REQUESTED: "Health check requested",
    Kind.CHECK_FINISHED: "Health check finished",
    Kind.CALL_DEFERRED: "Waiting its turn",
    Kind.BREAKER_OPENED: "Breaker opened",
    Kind.BREAKER_CLOSED: "Breaker closed",
    Kind.AGENT_SUSPENDED: "Agent suspended",
    Kind.SUSPENSION_LIFTED: "Suspension lifted",
    Kind.PROBE_SCORED: "Probe scored",
    Kind.ALERT_RAISED: "Alert raised",
    Kind.ALERT_DISMISSED: "Alert dismissed",
    Kind.QUESTION_CHANGED: "Question to a person",
    Kind.PREVIEW_TAKEN: "Preview stored",
    Kind.NOTICE_REQUESTED: "Notification on its way",
    Kind.NOTICE_SENT: "Notification delivered",
    Kind.NOTICE_FAILED: "Notification failed",
    Kind.TOOLS_REQUESTED: "Tool definitions requested",
    Kind.INTENT_RECEIVED: "Request in words",
    Kind.INTENT_ANSWERED: "Request answered",
    Kind.MODEL_REQUESTED: "Model asked",
    Kind.MODEL_ANSWERED: "Model answered",
    Kind.MEMORY_CHANGED: "Memory changed",
    Kind.SESSION_OPENED: "Session opened",
    Kind.ACCESS_REFUSED: "Access refused",
    Kind.CONFIG_CHANGED: "Configuration changed",
}
_LEADING = (
    "object",
    "stage",
    "action",
    "params",
    "reason",
    "target",
    "decision",
    "checks",
    "result",
    "error",
)
_MACHINE_ONLY = {"snapshot_digest", "digest", "session"}


@dataclass(frozen=True)
class Step:
    event: Event
    headline: str
    facts: list[tuple[str, str]]


def shown(value: Any, *, indent: int | None = None) -> str:
    return visible(value if isinstance(value, str) else exact_json.dumps(value, indent=indent))


def tell(event: Event, *, private: bool = True) -> Step:
    """Without `private`, it leaves out what only administrators and auditors may read."""
    data = event.data
    if not private:
        data.pop("stack", None)
        if event.kind == Kind.SNAPSHOT_TAKEN:
            data.pop("error", None)
    facts = []
    for name in [*(name for name in _LEADING if name in data), *(n for n in data if n not in _LEADING)]:
        value = data[name]
        if name == "checks":
            facts += [(f"{verdict['check']} check", _verdict(verdict)) for verdict in value]
        elif name == "changes":
            facts += [
                (key, f"{shown(change['from'])} → {shown(change['to'])}") for key, change in value.items()
            ]
        elif name == "error" and value:
            facts.append((name, shown(f"{value['code']}: {value['message']}")))
            facts += [("details", shown(value["details"]))] if value.get("details") else []
        elif value not in (None, "", {}, []) and name not in _MACHINE_ONLY:
            facts.append((name.replace("_", " "), shown(value)))
    return Step(event, _HEADLINES.get(event.kind, event.kind), facts)  # type: ignore[call-overload]


def _verdict(verdict: dict[str, Any]) -> str:
    return visible(f"{verdict['verdict']}: {verdict['reason']} (configuration {verdict['revision']})")
