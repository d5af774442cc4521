"""Reading from targets what a request is decided on, and the data that its write would change."""

from dataclasses import dataclass

from audit.append import Entry
from audit.models import Snapshot
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.outbound.snapshots import SnapshotReader
from reach_platform.gateway.pipeline import facts
from reach_platform.gateway.pipeline.attempt import Attempt
from reach_platform.gateway.undo import conflicts


@dataclass(frozen=True)
class Before:
    """The first side of a write's snapshot."""

    reader: SnapshotReader
    outcome: Outcome


def observe(attempt: Attempt, found: Assessment) -> Assessment:
    """Raises Conflict."""
    action, request = found.action, found.request
    if (
        action.withheld == Action.Withheld.UNSEEN
        and found.problem
        and found.problem.details.get("reason") == "withheld"
    ):
        facts.discover_tools(action, found)
    if request.undo and not found.problem:
        found = _check_undo(attempt, found)
    if action.facts and not found.problem and request.dry_run is not True:
        found = facts.look_up(attempt, found)
    return found


def _check_undo(attempt: Attempt, found: Assessment) -> Assessment:
    call, reads = attempt.call, attempt.progress.reads
    # A plan's earlier steps may yet change the data. After a wait, a derived undo checks for itself, as it writes.
    if found.request.dry_run or (found.request.stored and call.restores):
        return found
    if "undo" not in reads:
        reads["undo"] = conflicts.check(call, along=attempt.before_a_read(_record_turn(attempt)))
    if error := reads["undo"].error:
        return found.denied("undo", Problem(**error))
    return found


def _record_turn(attempt: Attempt) -> tuple[str, ...]:
    return (attempt.call.resource,) if attempt.call.resource else ()


def read_before(attempt: Attempt, found: Assessment) -> Before | None:
    """For a write that is about to start. A fact that is the same read serves for it. Raises Conflict."""
    call, reads = attempt.call, attempt.progress.reads
    if not call.has_snapshot:
        return None
    reader = SnapshotReader.of(call, find=found.config.reader)
    if reader.key not in reads:
        along = attempt.before_a_read(_record_turn(attempt)) + Entry(
            claims=breaker.passing(call.probe).claims
        )
        reads[reader.key] = reader.read(Snapshot.Stage.BEFORE, along=along)
    return Before(reader, reads[reader.key])
