"""Reading from targets what a request is decided on, and the data that its write would change."""

from dataclasses import dataclass, replace

from audit.append import Entry
from audit.models import Snapshot
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.gateway.access.assessment import Assessment, Facts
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
    if action.own_facts and not found.problem and request.dry_run is not True:
        found = _with_own_facts(attempt, found)
    return found


def _with_own_facts(attempt: Attempt, found: Assessment) -> Assessment:
    """From the read that is also the write's before-snapshot, so the rules judge the rows that it will change."""
    call, in_plan, known = attempt.call, found.request.in_plan, found.facts or Facts()
    if found.request.unknown or (in_plan and call.resource in in_plan.changed):
        return replace(found, facts=known)  # a step can read them only in its turn
    outcome = _read_once(attempt, SnapshotReader.of(call, built_in=True))
    if outcome.error:
        return found.denied("facts", Problem(**outcome.error))
    values = known.values | outcome.facts
    return found.passed("facts", f"read {', '.join(outcome.facts)}", facts=replace(known, values=values))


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
    if not attempt.call.has_snapshot:
        return None
    reader = SnapshotReader.of(attempt.call, find=found.config.reader)
    return Before(reader, _read_once(attempt, reader))


def _read_once(attempt: Attempt, reader: SnapshotReader) -> Outcome:
    reads = attempt.progress.reads
    if reader.key not in reads:
        passing = Entry(claims=breaker.passing(attempt.call.probe).claims)
        along = attempt.before_a_read(_record_turn(attempt)) + passing
        reads[reader.key] = reader.read(Snapshot.Stage.BEFORE, along=along)
    return reads[reader.key]
