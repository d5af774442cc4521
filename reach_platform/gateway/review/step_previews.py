"""The previews of a plan's steps, and whether a change since then is the plan's own."""

from typing import Any

from django.utils import timezone

from agent_reach import exact_json
from audit.models import Snapshot
from probes.outbound import Outcome
from reach_platform.gateway.access.request import InPlan
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import PlanStep, Preview, Status
from reach_platform.gateway.outbound.snapshots import SnapshotReader, resource_of
from reach_platform.gateway.review import previews
from reach_platform.gateway.sources.matching import comparable, fields_of


def preview_of(step: PlanStep) -> Preview | None:
    """Not stored as such."""
    return Preview(**step.preview) if step.preview else None


def is_located(step: PlanStep) -> bool:
    """Whether what it changes is known before the rest of its parameters are."""
    snapshot = step.action.snapshot
    return not step.unknown or bool(snapshot and set(step.unknown).isdisjoint(snapshot["params"].values()))


def record_changed_by(step: PlanStep) -> str:
    return resource_of(step.as_call()) if step.action.is_write and is_located(step) else ""


def take(step: PlanStep) -> Problem | None:
    """Sets `step.preview`. Gives the problem, if it shows that the step could not run as the data is now."""
    call, earlier = step.as_call(), preview_of(step)
    if step.undoes_id or not (previews.can_refresh(call) and is_located(step)) or breaker.is_open(call.probe):
        return None
    reader = SnapshotReader.of(call)
    outcome = reader.read("preview", built_in="preview")
    is_comparable = earlier and earlier.seal and not outcome.error
    changes = (
        earlier
        and is_comparable
        and _foreign_changes(step, earlier, reader, previews.state_in(reader, outcome))
    )
    step.preview = previews.fields_of(reader, outcome, changes=changes or None) | {
        "taken_at": timezone.now().isoformat()
    }
    return Problem(**outcome.error) if outcome.error and previews.is_pointless(reader, outcome) else None


def has_drifted(in_plan: InPlan, reader: SnapshotReader, before: Outcome) -> bool:
    preview = None if before.error or in_plan.rolls_back else preview_of(in_plan.step)
    return bool(preview and preview.seal and _foreign_changes(in_plan.step, preview, reader, before.result))


def _foreign_changes(
    step: PlanStep, preview: Preview, reader: SnapshotReader, state: Any
) -> list[dict[str, str]]:
    """None, if each record that has gone is one that an earlier step found, and each new one is as such a step left it."""
    if not (changes := previews.changes_since(preview, reader, state)):
        return []
    writes = list(step.plan.calls.filter(write=True, status=Status.SUCCEEDED))
    own: dict[str, set[str]] = {stage: set() for stage in Snapshot.Stage.values}
    for side in Snapshot.history.filter(
        call_id__in=[str(write.pk) for write in writes], source=reader.source
    ):
        own[side.stage].update(() if side.error else _records(reader, side.data))
    was, now = _records(reader, preview.data["state"]), _records(reader, reader.redactor(state))
    # A write with no snapshot, such as an INSERT, is known in a record by all its values being there.
    unseen = [_values(write.params) for write in writes if not write.has_snapshot and write.params]
    made = {name for name in now.keys() - was.keys() if any(sent <= _values(now[name]) for sent in unseen)}
    is_own = (
        was.keys() != now.keys()
        and was.keys() - now.keys() <= own[Snapshot.Stage.BEFORE]
        and now.keys() - was.keys() <= own[Snapshot.Stage.AFTER] | made
    )
    return [] if is_own else changes


def _records(reader: SnapshotReader, state: Any) -> dict[str, Any]:
    """By their text. What does not exist is no record."""
    state = previews.compared_part(reader, state)
    has_rows = (
        isinstance(state, dict)
        and isinstance(state.get("rows"), list)
        and reader.call.probe.type == "database"
    )
    return {
        exact_json.canonical(one): one for one in (state["rows"] if has_rows else [state]) if one is not None
    }


def _values(data: Any) -> set[str]:
    return set(map(comparable, fields_of(data, with_names=False)))
