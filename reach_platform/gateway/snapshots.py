"""Reading the business data before and after a write."""

from typing import Any

from django.db import transaction

from agent_reach import ProbeError
from audit import snapshots
from audit.actors import Actor, acting_as
from audit.models import Kind, Snapshot
from audit.redaction import Redactor
from probes.models import Action, Probe
from probes.parameters import validate_params
from reach_platform.gateway.models import Call
from reach_platform.gateway.problems import Problem
from reach_platform.gateway.sending import send
from reach_platform.gateway.transitions import note, redacted

ACTOR = "gateway"


def reader_of(action: Action) -> Action | None:
    if not action.snapshot:
        return None
    readers = Action.objects.filter(
        effect=Action.Effect.READ, is_active=True, probe__state=Probe.State.ACTIVE
    )
    return readers.select_related("probe").filter(name=action.snapshot["action"]).first()


def take(call: Call, stage: Snapshot.Stage) -> dict[str, Any] | None:
    """Store one side of the pair, and return the error if the data could not be read."""
    wanted, reader = call.action.snapshot, reader_of(call.action)
    params = {
        theirs: call.params[ours] for theirs, ours in wanted.get("params", {}).items() if ours in call.params
    }
    redact = Redactor.for_params(
        [*call.action.sensitive, *(reader.sensitive if reader else ())], [call.params, params]
    )
    data = None
    try:
        if reader is None or reader.probe.missing_secrets():
            raise ProbeError(f"The snapshot action {wanted['action']} is not available.")
        validate_params(reader.parameters, params)
        body = {"stage": stage, "action": reader.name, "params": params, "target": reader.address(params)}
    except ProbeError as refusal:
        error: Any = Problem.of(refusal).as_json()
    else:
        requested = note(call, Kind.SNAPSHOT_REQUESTED, redacted(body, redact), actor=ACTOR)
        outcome = send(call, reader, params, recorded=requested)
        data, error = outcome.result, outcome.error
    store(call, stage, source=wanted["action"], **redacted({"result": data, "error": error}, redact))
    return error


def store(call: Call, stage: Snapshot.Stage, *, source: str, result: Any, error: Any) -> None:
    with transaction.atomic(), acting_as(Actor(ACTOR)):
        body = snapshots.store(call_id=str(call.id), source=source, stage=stage, data=result, error=error)
        note(call, Kind.SNAPSHOT_TAKEN, body, actor=ACTOR)
