"""Events in words, for `reach trace`, `reach logs` and the admin's timeline."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _

from agent_reach import exact_json
from agent_reach.text import visible
from audit.models import Event, Kind

_HEADLINES: dict[str, Any] = {
    Kind.CALL_REFUSED: _("Refused"),
    Kind.CALL_DRY_RUN: _("Dry run"),
    Kind.CALL_REPEATED: _("Asked again; answered with this call"),
    Kind.CALL_DENIED: _("Denied"),
    Kind.CALL_WAITING: _("Held; waiting for approval"),
    Kind.CALL_REVIEWED: _("Reviewed"),
    Kind.CALL_QUEUED: _("Queued"),
    Kind.CALL_REJECTED: _("Rejected"),
    Kind.CALL_EXPIRED: _("Expired without a decision"),
    Kind.CALL_CANCELLED: _("Cancelled"),
    Kind.CALL_RUNNING: _("Checks passed; running"),
    Kind.CALL_ANSWERED: _("The request to the target ended"),
    Kind.CALL_SUCCEEDED: _("Succeeded"),
    Kind.CALL_FAILED: _("Failed"),
    Kind.CALL_UNKNOWN: _("Outcome unknown"),
    Kind.CALL_ESCALATED: _("Escalated"),
    Kind.UNDO_REFUSED: _("Undo refused"),
    Kind.UNDO_BATCH_STARTED: _("Bulk undo started"),
    Kind.PLAN_ASKED: _("Plan asked for"),
    Kind.PLAN_REPEATED: _("Plan asked for again"),
    Kind.PLAN_CHECKED: _("Remaining steps checked"),
    Kind.PLAN_REVIEWED: _("Vote on the plan"),
    Kind.PLAN_ESCALATED: _("Escalated"),
    Kind.PLAN_RUNNING: _("Plan goes on"),
    Kind.PLAN_PAUSED: _("Plan waits for a person"),
    Kind.PLAN_FAILING: _("No further step starts"),
    Kind.PLAN_ENDED: _("Plan ended"),
    Kind.STANDING_GIVEN: _("Standing approval given"),
    Kind.STANDING_WITHDRAWN: _("Standing approval withdrawn"),
    Kind.STAND_IN_CHANGED: _("Stand-in changed"),
    Kind.REVIEW_REFUSED: _("Review refused"),
    Kind.SNAPSHOT_REQUESTED: _("Snapshot requested"),
    Kind.SNAPSHOT_TAKEN: _("Snapshot stored"),
    Kind.FACT_REQUESTED: _("Fact requested"),
    Kind.READ_RETRIED: _("Read tried again"),
    Kind.TOKEN_REQUESTED: _("Access token requested"),
    Kind.CREDENTIAL_CHANGED: _("Personal credential changed"),
    Kind.CHECK_REQUESTED: _("Health check requested"),
    Kind.CHECK_FINISHED: _("Health check finished"),
    Kind.CALL_DEFERRED: _("Waiting its turn"),
    Kind.BREAKER_OPENED: _("Breaker opened"),
    Kind.BREAKER_CLOSED: _("Breaker closed"),
    Kind.AGENT_SUSPENDED: _("Agent suspended"),
    Kind.SUSPENSION_LIFTED: _("Suspension lifted"),
    Kind.PROBE_SCORED: _("Probe scored"),
    Kind.ALERT_RAISED: _("Alert raised"),
    Kind.ALERT_DISMISSED: _("Alert dismissed"),
    Kind.QUESTION_CHANGED: _("Question to a person"),
    Kind.PREVIEW_TAKEN: _("Preview stored"),
    Kind.NOTICE_REQUESTED: _("Notification on its way"),
    Kind.NOTICE_SENT: _("Notification delivered"),
    Kind.NOTICE_FAILED: _("Notification failed"),
    Kind.TOOLS_REQUESTED: _("Tool definitions requested"),
    Kind.INTENT_RECEIVED: _("Request in words"),
    Kind.INTENT_ANSWERED: _("Request answered"),
    Kind.MODEL_REQUESTED: _("Model asked"),
    Kind.MODEL_ANSWERED: _("Model answered"),
    Kind.MEMORY_CHANGED: _("Memory changed"),
    Kind.CALL_EDITED: _("Edited by an approver"),
    Kind.SIGNED_IN: _("Signed in"),
    Kind.PROVIDER_REQUESTED: _("Sign-in provider asked"),
    Kind.EXPORTED: _("Records exported"),
    Kind.ARCHIVED: _("Old events archived"),
    Kind.PRUNED: _("Old records removed"),
    Kind.RESTORED: _("Restored from a backup"),
    Kind.RESEALED: _("Secrets encrypted anew"),
    Kind.CLIENT_REGISTERED: _("MCP client registered"),
    Kind.EVENT_REQUESTED: _("Event being posted"),
    Kind.EVENT_DELIVERED: _("Event delivered"),
    Kind.EVENT_FAILED: _("Event not accepted"),
    Kind.SESSION_TURN: _("The user's next words"),
    Kind.SESSION_CLEARED: _("Conversation started afresh"),
    Kind.MFA_CHECKED: _("Second factor checked"),
    Kind.MFA_CHANGED: _("Second factor changed"),
    Kind.SESSION_OPENED: _("Session opened"),
    Kind.ACCESS_REFUSED: _("Access refused"),
    Kind.CONFIG_CHANGED: _("Configuration changed"),
    Kind.SOCKET_REQUESTED: _("Connecting to a chat service"),
    Kind.CHANGE_REQUESTED: _("A change was sent for review"),
    Kind.CHANGE_DECIDED: _("A change's review ended"),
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
    "rules",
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


def headline(event: Event) -> str:
    return str(_HEADLINES.get(event.kind, event.kind))


def tell(event: Event, *, private: bool = True) -> Step:
    """Without `private`, it leaves out what only administrators and auditors may read."""
    data = event.data
    if not private:
        data.pop("stack", None)
        data.pop("undo_error", None)  # it quotes the action's configuration
        if event.kind == Kind.SNAPSHOT_TAKEN:
            data.pop("error", None)
        for name in ("rules", "fact_error", *(("params", "target") * (event.kind == Kind.FACT_REQUESTED))):
            data.pop(name, None)  # a requester may have no grant for what a fact read
    facts = (
        []
        if hasattr(event, "body")
        else [("details", str(_("Not in the database. Old events may have been archived.")))]
    )
    for name in [*(name for name in _LEADING if name in data), *(n for n in data if n not in _LEADING)]:
        value = data[name]
        if name == "checks":
            facts += [(f"{verdict['check']} check", _verdict(verdict)) for verdict in value]
        elif name == "rules":
            facts += [(f"rule {match['rule']}", _rule_match(match)) for match in value]
        elif name == "changes":
            facts += [
                (key, f"{shown(change['from'])} → {shown(change['to'])}") for key, change in value.items()
            ]
        elif name == "error" and value:
            facts.append((name, shown(f"{value['code']}: {value['message']}")))
            facts += [("details", shown(value["details"]))] if value.get("details") else []
        elif value not in (None, "", {}, []) and name not in _MACHINE_ONLY:
            facts.append((name.replace("_", " "), shown(value)))
    return Step(event, headline(event), facts)


def _verdict(verdict: dict[str, Any]) -> str:
    return visible(f"{verdict['verdict']}: {verdict['reason']} (configuration {verdict['revision']})")


def _rule_match(match: dict[str, Any]) -> str:
    outcome = f"would {match['then']} (watch mode)" if match["watch"] else match["then"]
    values = [f"{path} = {value}" for path, value in match["values"].items()]
    return visible("; ".join(filter(None, [f"{outcome}: {match['when']}", match["error"], *values])))
