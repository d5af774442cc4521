"""Running a call that is stored as `running`, and storing what came of it."""

import contextlib
import logging
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import DatabaseError
from django.utils import timezone

from audit.models import Event, Kind, Snapshot
from audit.sql.statements import update
from probes.connections import retry_on_db_error
from probes.outbound import Outcome
from probes.sandbox.process import GRACE
from probes.tokens import FETCH_SECONDS
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import Code, Problem, retry_advice
from reach_platform.gateway.limits import breaker, cache
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.outbound import snapshots
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.review import previews
from reach_platform.gateway.shaping.results import shape_outcome
from reach_platform.gateway.state import record_event, transition
from reach_platform.gateway.undo import conflicts, records

logger = logging.getLogger(__name__)

ACTOR = "gateway"
_CONFLICTS = (Code.CHANGED_SINCE, Code.NOT_UNDOABLE)


def deadline_for(call: Call) -> datetime:
    """When the sweep may take a call that is still `running` to be abandoned."""
    action = call.action
    reader = action if call.restores else snapshots.reader_of(action)
    steps = [action, reader, reader] if reader else [action]
    if call.undoes and not call.restores and (checked := snapshots.reader_of(call.undoes.action)):
        steps.append(checked)
    signing_in = sum(
        step.timeout_seconds + FETCH_SECONDS for step in steps if step.probe.kind.config.token_secrets()
    )
    return timezone.now() + timedelta(
        seconds=sum(step.timeout_seconds + GRACE for step in steps) + signing_in + 1
    )


def run(call: Call, *, recorded: Event) -> Call:
    action = call.action
    if call.undoes_id and not call.restores and (conflict := conflicts.check(call)):
        status = Status.DENIED if conflict.code in _CONFLICTS else Status.FAILED
        transition(call, status, actor=ACTOR, error=conflict.as_json(), leaving=[Status.RUNNING])
        return call
    before = None
    if call.has_snapshot:
        reader = snapshots.SnapshotReader.of(call)
        before = reader.read(Snapshot.Stage.BEFORE)
        if not before.error and previews.has_drifted(call, before.result):
            previews.reopen_for_review(call, before)
            return call
        snapshots.keep(reader, Snapshot.Stage.BEFORE, before)
    if before and (error := before.error):
        # Another action's own words stay out: the caller may have no grant for it.
        answered = {"status": error["details"]["status"]} if "status" in error["details"] else {}
        message = "The write was not sent, because the data it would change could not be read first. "
        message += retry_advice(error["code"], how=", with a new idempotency key")
        problem = Problem(
            Code.UPSTREAM_ERROR, message, {"stage": "snapshot", "cause": error["code"]} | answered
        )
        told = problem.as_json() if action.snapshot and not call.restores else error
        ours = not action.snapshot or (snapshots.reader_of(action) or action).probe_id == action.probe_id
        transition(
            call,
            Status.FAILED,
            actor=ACTOR,
            error=told,
            earlier=[] if call.on_worker else [session_history.marking(call, Status.FAILED)],
            target_failed=not before.callers_fault if ours else None,
        )
        breaker.count(call.probe, failed=bool(call.target_failed))
        call.refresh_from_db()  # the sweep or a person may have settled it first
        return call

    outcome = handler_for(action.probe).perform(call, recorded=recorded)
    if outcome.error and outcome.error["details"].get("reason") == "withheld":
        tool_pins.compare(call.probe, user=call.user)  # its server has changed the tool
    status, fields = _status_and_fields(call, outcome)
    try:
        if call.write:
            retry_on_db_error(partial(cache.clear_after, action))
        after, notes = None, {"stack": outcome.stack}
        if before:
            retry_on_db_error(partial(_keep_answer, call, status, fields))
            after = retry_on_db_error(
                partial(snapshots.take, call, Snapshot.Stage.AFTER, earlier=before.result)
            )
        if call.write and status == Status.SUCCEEDED:
            kept = retry_on_db_error(partial(records.keep, call, outcome, before=before, after=after))
            fields, notes = fields | kept.fields, notes | kept.notes
        retry_on_db_error(partial(_finish, call, status, fields, notes))
    except DatabaseError:
        if not call.write:
            raise
        # Not `audit_unavailable`, which invites a retry. The sweep will store the same.
        logger.exception("The outcome of call %s could not be stored.", call.id)
        call.status, call.result, call.error = Status.UNKNOWN.value, None, outcome_lost().as_json()
    with contextlib.suppress(DatabaseError):
        breaker.count(call.probe, failed=bool(call.target_failed))
    return call


def outcome_lost() -> Problem:
    return Problem(
        Code.OUTCOME_UNKNOWN,
        "The gateway was interrupted while this write was under way, so it may have taken effect. "
        "Do not repeat it; ask a person to check the target.",
    )


def _status_and_fields(call: Call, outcome: Outcome) -> tuple[Status, dict[str, Any]]:
    error, status = outcome.error, Status.SUCCEEDED
    if error:
        completed = error["details"].pop("completed", False)
        if call.write and completed:
            error["message"] = "The write succeeded, but its answer could not be returned. Do not repeat it."
        elif call.restores and error["code"] in _CONFLICTS:
            status = Status.DENIED
        else:
            status = Status.UNKNOWN if call.write and error["code"] == Code.OUTCOME_UNKNOWN else Status.FAILED
    return status, {
        "result": outcome.result,
        "headers": outcome.headers or None,
        "error": error,
        "duration_ms": outcome.duration_ms,
        "target_failed": bool(error) and not outcome.callers_fault,
    }


def _keep_answer(call: Call, status: Status, fields: dict[str, Any]) -> None:
    answer = shape_outcome(call, fields) | {"answered_as": status.value}
    keep = update(call, answer, where="status", among=[Status.RUNNING.value])
    record_event(call, Kind.CALL_ANSWERED, {"outcome": status}, actor=ACTOR, earlier=[keep])


def _finish(call: Call, status: Status, fields: dict[str, Any], notes: dict[str, str]) -> None:
    seen = [] if call.on_worker else [session_history.marking(call, status)]
    if transition(call, status, actor=ACTOR, body=notes, earlier=seen, **fields):
        if call.write and status != Status.UNKNOWN and call.deadline and call.deadline < timezone.now():
            call.alerts.update(is_open=False)  # the sweep gave up on it too soon
    else:
        # The sweep or a person settled it first. The late answer still belongs in the record.
        record_event(
            call, Kind.CALL_ANSWERED, {"outcome": status, **shape_outcome(call, fields)}, actor=ACTOR
        )
        call.refresh_from_db()
