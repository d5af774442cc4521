"""Sending a call that is stored as `running`, and storing what came of it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import DatabaseError
from django.utils import timezone

from agent_reach import ProbeError
from audit.append import Entry
from audit.chain import commit
from audit.models import Kind, Snapshot
from audit.sql import Statement, update
from probes.connections import release_connection, retry_on_db_error
from probes.outbound import Outcome
from reach_platform.gateway import waiting
from reach_platform.gateway.access import config
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import Code, Problem, retry_advice
from reach_platform.gateway.limits import breaker, cache
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.pipeline import unsent
from reach_platform.gateway.pipeline.ledger import Started
from reach_platform.gateway.pipeline.observe import Before
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.policy.reasons import reasons_of
from reach_platform.gateway.review.digest import recheck
from reach_platform.gateway.shaping.results import failed_if_unshapeable, shape_outcome, shaping_for
from reach_platform.gateway.state import ACTOR, NOTHING, event_of, transition
from reach_platform.gateway.undo import conflicts, records

logger = logging.getLogger(__name__)

_RECHECK_AFTER = 0.1  # seconds between a call's start and its sending


def execute(started: Started) -> Call:
    call, before = started.call, started.before
    if before and before.outcome.error:
        _finish(call, Status.FAILED, _unread(call, before))
    else:
        _send_and_store(started)
    waiting.wake(call.pk)
    with suppress(DatabaseError):
        breaker.count(call.probe, failed=bool(call.target_failed))
    return call


@dataclass
class _Sender:
    started: Started
    has_sent: bool = False
    checked_at: float = field(default_factory=time.monotonic)

    def __call__(self, params: dict[str, Any]) -> Outcome:
        call, before = self.started.call, self.started.before
        note = before and before.outcome.note
        return send(
            call, call.action, params, recorded=self.started.event, note=note, before_sending=self._confirm
        )

    def _confirm(self) -> None:
        """After a wait, for a token or for a process, something may have been revoked since the call's start."""
        if time.monotonic() > self.checked_at + _RECHECK_AFTER:
            if problem := _revoked(self.started):
                raise ProbeError(
                    problem.message, code=problem.code, details=problem.details, callers_fault=True
                )
            release_connection()
        self.has_sent = True


def _revoked(started: Started) -> Problem | None:
    call, today = started.call, config.latest()
    if today.revision == started.found.config.revision:
        return None
    found = recheck(today, call, facts=started.found.facts)
    if found.action.probe.health.tripped_by_hand:
        return breaker.refusal(found.action.probe)
    if found.decision and any(reason not in reasons_of(call) for reason in found.decision.reasons):
        return Problem(Code.STALE_APPROVAL, "A new rule holds this call, so it was not sent. Ask again.")
    return found.problem


def _send_and_store(started: Started) -> None:
    call, sender = started.call, _Sender(started)
    try:
        outcome = handler_for(call.probe).perform(call, sender)
        if outcome.error and outcome.error["details"].get("reason") == "withheld":
            tool_pins.compare(call.probe, user=call.user)  # its server has changed the tool
        _store(started, outcome)
    except DatabaseError:
        if not sender.has_sent:
            unsent.fail_later(call)
        if not (call.write and sender.has_sent):
            raise
        # Not `audit_unavailable`, which invites a retry. The sweep will store the same.
        logger.exception("The outcome of call %s could not be stored.", call.id)
        call.status, call.result, call.error = Status.UNKNOWN.value, None, outcome_lost().as_json()


def _store(started: Started, outcome: Outcome) -> None:
    call, before = started.call, started.before
    status, fields = _status_and_fields(call, outcome)
    if call.write and (
        probes := retry_on_db_error(partial(started.found.config.caches_cleared_by, call.action))
    ):
        retry_on_db_error(partial(cache.clear, probes))
    after, snapshot, undo_record, notes = None, NOTHING, NOTHING, {"stack": outcome.stack}
    if before:
        # The answer is kept first, so that a crash during this read does not lose it.
        earlier, answered = before.outcome.result, _answered(call, status, fields)
        after = retry_on_db_error(
            partial(
                before.reader.read, Snapshot.Stage.AFTER, earlier=earlier, note=outcome.note, along=answered
            )
        )
        snapshot = before.reader.keeping(Snapshot.Stage.AFTER, after, earlier=earlier)
    if call.write and status == Status.SUCCEEDED:
        kept = retry_on_db_error(
            partial(records.keep, call, outcome, before=before.outcome if before else None, after=after)
        )
        fields, notes, undo_record = fields | kept.fields, notes | kept.notes, kept.record
    retry_on_db_error(partial(_finish, call, status, fields, notes, snapshot, undo_record))


def _unread(call: Call, before: Before) -> dict[str, Any]:
    """The fields of a write whose before-snapshot could not be read."""
    error, reader = before.outcome.error, before.reader.read_action
    assert error
    # Another action's own words stay out: the caller may have no grant for it.
    answered = {"status": error["details"]["status"]} if "status" in error["details"] else {}
    message = "The write was not sent, because the data it would change could not be read first. "
    message += retry_advice(error["code"], how=", with a new idempotency key")
    problem = Problem(Code.UPSTREAM_ERROR, message, {"stage": "snapshot", "cause": error["code"]} | answered)
    is_own_probe = (reader or call.action).probe_id == call.probe_id
    return {
        "error": problem.as_json() if call.action.snapshot and not call.restores else error,
        "target_failed": not before.outcome.callers_fault if is_own_probe else None,
    }


def outcome_lost() -> Problem:
    return Problem(
        Code.OUTCOME_UNKNOWN,
        "The gateway was interrupted while this write was under way, so it may have taken effect. "
        "Do not repeat it; ask a person to check the target.",
    )


def _status_and_fields(call: Call, outcome: Outcome) -> tuple[Status, dict[str, Any]]:
    outcome = failed_if_unshapeable(call, outcome)
    error, status = outcome.error, Status.SUCCEEDED
    if error:
        completed = error["details"].pop("completed", False)
        if call.write and completed:
            error["message"] = "The write succeeded, but its answer could not be returned. Do not repeat it."
        elif error["code"] == Code.CANCELLED and not call.write:
            status = Status.CANCELLED
        elif call.restores and error["code"] in conflicts.CODES:
            status = Status.DENIED
        else:
            status = Status.UNKNOWN if call.write and error["code"] == Code.OUTCOME_UNKNOWN else Status.FAILED
    return status, {
        "result": outcome.result,
        "headers": outcome.headers or None,
        "http": _head(call, outcome),
        "error": error,
        "scrubbed": outcome.scrubbed,
        "duration_ms": outcome.duration_ms,
        "target_failed": bool(error) and not outcome.callers_fault,
    }


def _head(call: Call, outcome: Outcome) -> dict[str, Any] | None:
    """The exact bytes are kept only where the result is all of them."""
    is_whole = not (outcome.error or outcome.scrubbed or shaping_for(call.action, call.user))
    return outcome.http and {name: part for name, part in outcome.http.items() if name != "exact" or is_whole}


def _answered(call: Call, status: Status, fields: dict[str, Any]) -> Entry:
    keep = update(call, shape_outcome(call, fields) | {"answered_as": status.value})
    while_running = Statement(
        f"{keep.sql} AND status || '' = 'running'", keep.values
    )  # `||` keeps it on the key
    return Entry(changes=(while_running,)) + event_of(call, Kind.CALL_ANSWERED, {"outcome": status})


def _finish(
    call: Call,
    status: Status,
    fields: dict[str, Any],
    notes: dict[str, str] | None = None,
    snapshot: Entry = NOTHING,
    undo_record: Entry = NOTHING,
) -> None:
    given = Entry(afterwards=() if call.on_worker else session_history.marking(call, status))
    along = snapshot + undo_record + given
    if transition(call, status, actor=ACTOR, body=notes, along=along, **fields):
        if call.write and status != Status.UNKNOWN and call.deadline and call.deadline < timezone.now():
            call.alerts.update(is_open=False)  # the sweep gave up on it too soon
        return
    # The sweep or a person settled it first. The late answer still belongs in the record.
    commit(
        snapshot
        + given
        + event_of(call, Kind.CALL_ANSWERED, {"outcome": status, **shape_outcome(call, fields)})
    )
    call.refresh_from_db()
