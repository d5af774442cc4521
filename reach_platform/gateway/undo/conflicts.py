"""Whether what a write changed has changed again since."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from audit.append import Entry
from audit.field_paths import FieldPaths
from probes import expressions
from probes.kinds.undo import Blocker, changed_since
from probes.outbound import Outcome
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, UndoRecord
from reach_platform.gateway.outbound.snapshots import BUILT_IN, SnapshotReader
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.undo import availability

CODES = (Code.CHANGED_SINCE, Code.NOT_UNDOABLE)  # these deny an undo; with any other, it has only failed
Path = list[str | int]


def expectation(reader: SnapshotReader, before: Any, after: Any) -> dict[str, Any]:
    """What a declared undo must still find: each field that the write changed, and each that the undo would write."""
    action = reader.call.action
    ignored = FieldPaths(action.ignore_changes)
    compared = ignored.remove_from(after)
    written = [
        path for text in action.undo["params"].values() for path in expressions.paths_from("before", text)
    ]
    paths = [*_changed_paths(ignored.remove_from(before), compared), *written]
    return {
        "source": reader.source,
        "params": reader.params,
        "earlier": before if reader.source == BUILT_IN else None,
        "ignored": action.ignore_changes,
        "fields": [(path, _at(compared, path)) for path in paths],
    }


def _changed_paths(before: Any, after: Any) -> Iterator[Path]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for step in before | after:
            yield from ([step, *path] for path in _changed_paths(before.get(step), after.get(step)))
    elif before != after:
        yield []


def _at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def check(undo: Call, *, along: Entry) -> Outcome:
    """It reads the target, and has an error if the undo must not run. Raises the Conflict of `along`.

    A derived undo is also checked by its probe, in the write's own transaction.
    """
    record = UndoRecord.content_of(undo.undoes_id)
    if not record:
        return Outcome(None, availability.refusal(Blocker.NOT_KEPT).as_json(), "", 0)
    if undo.restores:
        return SnapshotReader.of(undo).read("undo", built_in="preview", along=along)
    if not (expected := record.get("expected")):
        return Outcome(None, None, "", 0)  # without a snapshot, nothing can tell
    assert undo.undoes
    source = expected["source"]
    read = undo.undoes.action if source == BUILT_IN else catalogue.find_reader(source)
    reader = SnapshotReader(undo, source, read, expected["params"])
    outcome = reader.read("undo", earlier=expected["earlier"], along=along)
    if outcome.error:
        message = "Nothing was put back, because the data could not be read first. Ask again later."
        problem = Problem(Code.UPSTREAM_ERROR, message, {"stage": "snapshot", "cause": outcome.error["code"]})
        return replace(outcome, error=problem.as_json())
    now = FieldPaths(expected["ignored"]).remove_from(outcome.result)
    is_unchanged = all(_at(now, path) == value for path, value in expected["fields"])
    return outcome if is_unchanged else replace(outcome, error=Problem.of(changed_since()).as_json())
