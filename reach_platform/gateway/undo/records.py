"""Keeping what it takes to undo a write. Stored snapshots are masked, so they cannot serve."""

from typing import Any, NamedTuple

from agent_reach import ProbeError, exact_json
from audit.append import Entry
from audit.field_paths import FieldPaths
from audit.redaction import MASK, Redactor
from audit.sql import insert
from probes import expressions, vault
from probes.expressions import ExpressionError
from probes.kinds.undo import LARGEST_RECORD, Blocker
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import fit_params, validate_params
from reach_platform.gateway.models import Call, UndoRecord
from reach_platform.gateway.outbound.snapshots import SnapshotReader
from reach_platform.gateway.state import NOTHING
from reach_platform.gateway.undo import conflicts

VARIABLES = ("after", "before", "params", "result")


class Kept(NamedTuple):
    fields: dict[str, Any]  # to store with the call's outcome
    notes: dict[str, str]  # for its audit event
    record: Entry = NOTHING


class _NoValue(Exception):
    """It names parameters and expressions, and never a value."""


def keep(call: Call, outcome: Outcome, *, before: Outcome | None, after: Outcome | None) -> Kept:
    """For a write that has succeeded."""
    if call.undoes_id or call.action.undo_blocker:
        return Kept({}, {})
    if call.action.undo:
        try:
            record = _declared(call, outcome, before, after)
        except _NoValue as fault:
            return Kept({"undo_blocker": Blocker.NO_VALUES.value}, {"undo_error": str(fault)})
    else:
        record = (
            {"restore": outcome.undo}
            if isinstance(outcome.undo, dict)
            else Blocker(outcome.undo or Blocker.NOT_KEPT)
        )
    if isinstance(record, Blocker):
        return Kept({"undo_blocker": record.value}, {})
    saving = insert(UndoRecord(call_id=call.pk, sealed_secrets=vault.seal(record)))
    return Kept({"undoable": True, "undo_blocker": ""}, {}, Entry(changes=(saving,)))


def _declared(
    call: Call, outcome: Outcome, before: Outcome | None, after: Outcome | None
) -> dict[str, Any] | Blocker:
    if after and after.error:
        return Blocker.UNREADABLE
    undo, inverse = call.action.undo, Action.objects.filter(name=call.action.undo["action"]).first()
    values = {
        "params": call.params,
        "result": outcome.result,
        "before": before and before.result,
        "after": after and after.result,
    }
    if inverse is None:
        return Blocker.NOT_DECLARED
    given = {name: _value(name, text, values) for name, text in undo["params"].items()}
    try:
        validate_params(inverse.parameters, params := fit_params(inverse.parameters, given))
    except ProbeError as error:
        names = ", ".join(error.details["params"]) or "its parameters"
        raise _NoValue(f"{inverse.name} does not accept what `undo` gives for {names}.") from None
    record: dict[str, Any] = {"action": inverse.name, "params": params}
    hidden = list(call.sensitive)
    if before and after:
        reader = SnapshotReader.of(call)
        hidden += [*(reader.read_action.sensitive if reader.read_action else ()), *reader.masked_columns]
        record["labels"] = reader.read_action.all_labels if reader.read_action else []
        record["expected"] = conflicts.expectation(reader, before.result, after.result)
    # A sensitive value stays masked under whatever name the undo gives it.
    redact = Redactor.for_params(hidden, [*values.values()])
    record["sensitive"] = hidden + [
        name
        for name, value in params.items()
        if redact({name: value}) != {name: value} or _names_any(undo["params"].get(name, ""), hidden)
    ]
    return record if len(exact_json.dumps(record).encode()) <= LARGEST_RECORD else Blocker.TOO_LARGE


def _value(name: str, expression: str, variables: dict[str, Any]) -> Any:
    try:
        text = exact_json.dumps(value := expressions.evaluate(expression, variables))
    except (ExpressionError, TypeError, ValueError):
        raise _NoValue(f"{name}: `{expression}` cannot be evaluated.") from None
    # A masked column that the snapshot's read never saw, or a secret that was taken out of it.
    if MASK in text:
        raise _NoValue(f"{name}: `{expression}` is masked.")
    return value


def _names_any(expression: str, fields: list[str]) -> bool:
    steps = {
        str(step) for name in VARIABLES for path in expressions.paths_from(name, expression) for step in path
    }
    return any(map(FieldPaths.by_last_name(fields).matches, steps))
