"""Reading the business data before and after a write."""

from dataclasses import dataclass, replace
from typing import Any

from agent_reach import ProbeError
from audit import snapshots
from audit.models import Kind, Snapshot
from audit.redaction import Redactor, mark_changes
from probes import expressions
from probes.kinds.http.answers import means_absent
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import fit_params, validate_params
from probes.sandbox.protocol import Operation
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.fingerprints import fingerprint, folded, sha256_of
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.state import record_event, redacted

ACTOR = "gateway"
_PREVIEW_SECONDS = 10  # the agent is waiting for its 202
BUILT_IN = "(built in)"  # no action has this name, so no grant reveals such a snapshot
ABSENCE_VARIABLES = ("body", "message", "status")


@dataclass(frozen=True)
class SnapshotReader:
    """How to see the data that a call changes: through a declared read, or as its probe type knows how."""

    call: Call
    source: str
    read_action: Action | None
    params: dict[str, Any]

    @classmethod
    def of(cls, call: Call, *, built_in: bool = False) -> "SnapshotReader":
        if built_in or call.restores or not (wanted := call.action.snapshot):
            return cls(call, BUILT_IN, call.action, call.params)
        given = {
            theirs: call.params[ours] for theirs, ours in wanted["params"].items() if ours in call.params
        }
        reader = reader_of(call.action)
        return cls(call, wanted["action"], reader, fit_params(reader.parameters, given) if reader else given)

    @property
    def masked_columns(self) -> list[str]:
        action = self.read_action
        return action.probe.kind.masked_fields(action.defined) if action and self.source == BUILT_IN else []

    @property
    def redactor(self) -> Redactor:
        fields = [
            *self.call.action.sensitive,
            *self.call.sensitive,
            *(self.read_action.sensitive if self.read_action else ()),
        ]
        return Redactor.for_params([*fields, *self.masked_columns], [self.call.params, self.params])

    def read(self, stage: str, *, built_in: Operation = "observe", earlier: Any = None) -> Outcome:
        as_fact = self.call.fact_outcomes.pop(fingerprint(self.source, self.params), None)
        if as_fact and stage != Snapshot.Stage.AFTER:
            return as_fact
        try:
            if self.read_action is None:
                raise ProbeError(f"The snapshot action {self.source} is not available.")
            if self.read_action.probe.standing.tripped_by_hand:
                raise ProbeError(breaker.refusal(self.read_action.probe).message, callers_fault=True)
            validate_params(self.read_action.parameters, self.params)
            target = self.read_action.address(self.params)
        except ProbeError as refusal:
            return Outcome(None, Problem.of(refusal).as_json(), "", 0)
        asked = {} if self.source == BUILT_IN else {"action": self.source, "params": self.params}
        body = redacted({"stage": stage, "target": target, **asked}, self.redactor)
        requested = record_event(self.call, Kind.SNAPSHOT_REQUESTED, body, actor=ACTOR)
        operation = built_in if self.source == BUILT_IN else "invoke"
        hurried = (
            min(self.read_action.timeout_seconds, _PREVIEW_SECONDS) if stage in ("preview", "undo") else None
        )
        outcome = send(
            self.call,
            self.read_action,
            self.params,
            recorded=requested,
            operation=operation,
            argument=earlier,
            timeout=hurried,
        )
        # What a write creates does not exist before it, and what it deletes does not afterwards.
        return replace(outcome, result=None, error=None) if is_absent(self.read_action, outcome) else outcome


def is_absent(reader: Action, outcome: Outcome) -> bool:
    if outcome.error:
        details = outcome.error["details"]
        answer = {"status": None, "body": None, "message": outcome.error["message"]} | details
    else:
        answer = {"status": outcome.status, "body": outcome.result, "message": ""}
    values = {name: answer[name] for name in ABSENCE_VARIABLES}
    return means_absent(answer) or expressions.is_true(reader.absent_when, values)


def resource_of(call: Call) -> str:
    """The same for writes that are seen to change the same record, and empty where that is not known."""
    action = call.action
    if call.undoes and call.undoes.resource:
        return call.undoes.resource
    if not action.has_snapshot:
        return ""
    if action.snapshot:
        mapping = action.snapshot["params"].items()
        place = [action.snapshot["action"], {theirs: call.params.get(ours) for theirs, ours in mapping}]
    else:
        kind = action.probe.kind
        place = [kind.resource(action.defined, call.params), kind.keeps_sessions and str(call.session_id)]
    return sha256_of(folded(place))


def reader_of(action: Action) -> Action | None:
    if not action.snapshot:
        return action if action.has_snapshot else None
    return catalogue.find_reader(action.snapshot["action"])


def take(call: Call, stage: Snapshot.Stage, *, earlier: Any = None) -> Outcome:
    """`earlier` is what the first side read."""
    reader = SnapshotReader.of(call)
    outcome = reader.read(stage, earlier=earlier)
    keep(reader, stage, outcome, earlier=earlier)
    return outcome


def keep(reader: SnapshotReader, stage: Snapshot.Stage, outcome: Outcome, *, earlier: Any = None) -> None:
    call = reader.call
    kept = redacted({"result": outcome.result, "error": outcome.error}, reader.redactor)
    if earlier is not None:
        kept["result"] = mark_changes(kept["result"], before=earlier, after=outcome.result)
    snapshot = Snapshot(
        call_id=str(call.id),
        source=reader.source,
        stage=stage.value,
        data=kept["result"],
        error=kept["error"],
    )
    saving = snapshots.saving(snapshot, actor=ACTOR)
    record_event(call, Kind.SNAPSHOT_TAKEN, snapshots.event_body(snapshot), actor=ACTOR, earlier=saving)
