"""Reading the business data before and after a write."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agent_reach import ProbeError
from audit import snapshots
from audit.append import Conflict, Entry
from audit.chain import commit
from audit.models import Kind, Snapshot
from audit.redaction import Redactor, mark_changes
from probes import expressions
from probes.kinds.http.answers import means_absent
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import fit_params, validate_params
from probes.sandbox.protocol import Operation
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint, likeness
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.state import ACTOR, NOTHING, event_of, redacted

FindReader = Callable[[str], Action | None]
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
    def of(
        cls, call: Call, *, built_in: bool = False, find: FindReader = catalogue.find_reader
    ) -> "SnapshotReader":
        if built_in or call.restores or not call.action.snapshot:
            return cls(call, BUILT_IN, call.action, call.params)
        source, given = call.action.snapshot["action"], _mapped_params(call)
        reader = find(source)
        return cls(call, source, reader, fit_params(reader.parameters, given) if reader else given)

    @property
    def key(self) -> str:
        return read_key(self.read_action, self.params) if self.read_action else ""

    @property
    def masked_columns(self) -> list[str]:
        action = self.read_action
        return (
            action.probe.kind.masked_fields(action.defined, self.params)
            if action and self.source == BUILT_IN
            else []
        )

    @property
    def redactor(self) -> Redactor:
        fields = [
            *self.call.action.sensitive,
            *self.call.sensitive,
            *(self.read_action.sensitive if self.read_action else ()),
        ]
        return Redactor.for_params([*fields, *self.masked_columns], [self.call.params, self.params])

    def read(
        self,
        stage: str,
        *,
        built_in: Operation = "observe",
        earlier: Any = None,
        note: Any = None,
        along: Entry = NOTHING,
    ) -> Outcome:
        """`earlier` is what the first side read. `along` is stored with the event, if that is. Raises its Conflict."""
        reader = self.read_action
        if reader is None:
            return _refused(
                Problem(Code.UPSTREAM_ERROR, f"The snapshot action {self.source} is not available.")
            )
        try:
            validate_params(reader.parameters, self.params)
            target = reader.address(self.params)
        except ProbeError as refusal:
            return _refused(Problem.of(refusal))
        asked = {} if self.source == BUILT_IN else {"action": self.source, "params": self.params}
        body = redacted({"stage": stage, "target": target, **asked}, self.redactor)
        running = breaker.not_stopped(reader.probe)
        try:
            requested = commit(
                along + Entry(claims=(running,)) + event_of(self.call, Kind.SNAPSHOT_REQUESTED, body)
            )
        except Conflict as conflict:
            if conflict.claim is not running:
                raise
            return _refused(Problem(Code.UPSTREAM_ERROR, running.refusal(conflict.holder).message))
        outcome = send(
            self.call,
            reader,
            self.params,
            recorded=requested,
            operation=built_in if self.source == BUILT_IN else "invoke",
            argument=earlier,
            note=note,
            timeout=min(reader.timeout_seconds, _PREVIEW_SECONDS) if stage in ("preview", "undo") else None,
        )
        # What a write creates does not exist before it, and what it deletes does not afterwards.
        return replace(outcome, result=None, error=None) if is_absent(reader, outcome) else outcome

    def keeping(self, stage: Snapshot.Stage, outcome: Outcome, *, earlier: Any = None) -> Entry:
        """The masked snapshot, and the event that ties it into the chain."""
        kept = redacted({"result": outcome.result, "error": outcome.error}, self.redactor)
        if earlier is not None:
            kept["result"] = mark_changes(kept["result"], before=earlier, after=outcome.result)
        snapshot = Snapshot(
            call_id=str(self.call.id),
            source=self.source,
            stage=stage.value,
            data=kept["result"],
            error=kept["error"],
        )
        taken = event_of(self.call, Kind.SNAPSHOT_TAKEN, snapshots.event_body(snapshot))
        return snapshots.saving(snapshot, actor=ACTOR) + taken


def _refused(problem: Problem) -> Outcome:
    return Outcome(None, problem.as_json(), "", 0, callers_fault=True)


def _mapped_params(call: Call) -> dict[str, Any]:
    mapping = call.action.snapshot["params"].items()
    return {theirs: call.params[ours] for theirs, ours in mapping if ours in call.params}


def read_key(reader: Action, params: dict[str, Any]) -> str:
    """The same for two reads that one request can serve, such as a fact and a before-snapshot."""
    return f"{fingerprint(reader.name, params)} {reader.revision} {reader.probe.revision}"


def is_absent(reader: Action, outcome: Outcome) -> bool:
    if outcome.error:
        details = outcome.error["details"]
        answer = {"status": None, "body": None, "message": outcome.error["message"]} | details
    else:
        answer = {"status": outcome.status, "body": outcome.result, "message": ""}
    values = {name: answer[name] for name in ABSENCE_VARIABLES}
    return means_absent(answer) or expressions.is_true(reader.absent_when, values)


def resource_of(call: Call) -> str:
    """The same for writes that are seen to change the same record, and for a fact that reads it. Empty if unknown."""
    action = call.action
    if call.undoes and (resource := resource_of(call.undoes)):
        return resource
    if action.snapshot:
        return likeness(action.snapshot["action"], _mapped_params(call))
    if not action.has_snapshot:
        return ""
    kind = action.probe.kind
    place = kind.resource(action.defined, call.params)
    return likeness(BUILT_IN, {"place": place, "session": kind.keeps_sessions and str(call.session_id)})
