"""What an approver is shown of a write's effect, and whether that still holds when it is about to run."""

import time
from typing import Any
from uuid import UUID

from django.db import transaction

from agent_reach import exact_json
from audit.actors import Actor, acting_as
from audit.field_paths import FieldPaths
from audit.models import Kind
from audit.redaction import CHANGED, MASK, mark_changes
from audit.signing import sign
from audit.snapshots import differences
from probes.connections import release_connection
from probes.outbound import Outcome
from reach_platform.gateway import notifications
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import Call, Notice, Preview, Status
from reach_platform.gateway.outbound.handlers import browser
from reach_platform.gateway.outbound.snapshots import BUILT_IN, SnapshotReader
from reach_platform.gateway.review.digest import digest_matches, start_new_round
from reach_platform.gateway.state import ACTOR, end_unsent, record_event, redacted, transition

_HOST_SECONDS = 20
_POINTLESS = (Code.TOO_FEW_ROWS, Code.CHANGED_SINCE, Code.NOT_UNDOABLE)  # no approval could make it run


def prepare(call: Call, reads: dict[str, Outcome]) -> None:
    """For a call that has just begun to wait. A fact among its `reads` may serve as its preview."""
    if not call.has_snapshot:
        return
    if not call.probe.kind.keeps_sessions:
        refresh(call, reads)
    elif not breaker.is_open(call.probe):
        _wait_for_host(call)

    call.refresh_from_db()


def can_refresh(call: Call) -> bool:
    return call.has_snapshot and not call.probe.kind.keeps_sessions


def refresh(call: Call, reads: dict[str, Outcome] | None = None) -> Problem | None:
    """Read the preview of a waiting call. If it shows anything new, earlier votes no longer count."""
    if not can_refresh(call):
        return None
    if breaker.is_open(call.probe):
        return breaker.refusal(call.probe)
    reader = SnapshotReader.of(call)
    fact = (reads or {}).get(reader.key) if reader.source != BUILT_IN else None
    outcome = fact or reader.read("preview", built_in="preview")
    _publish(reader, outcome, ends_call=is_pointless(reader, outcome))
    return Problem(**outcome.error) if outcome.error else None


def is_pointless(reader: SnapshotReader, outcome: Outcome) -> bool:
    code = outcome.error and outcome.error["code"]
    # As the write itself would be.
    refused = code in (Code.INVALID_PARAMS, Code.OUT_OF_BOUNDS) and reader.source == BUILT_IN
    return refused or code in _POINTLESS


def forget_prediction(call: Call) -> None:
    """After an edit: the new values that it shows were worked out from the old parameters."""
    preview = _sealed_preview(call)
    if preview and preview.source == BUILT_IN and can_refresh(call):
        outdated = Problem(Code.STALE_APPROVAL, "The call has been edited since. Refresh this.")
        preview.data, preview.error = {"state": preview.data["state"]}, outdated.as_json()
        preview.save(update_fields=["data", "error"])


def _wait_for_host(call: Call) -> None:
    send_task("reach.preview", str(call.id))
    until = time.monotonic() + _HOST_SECONDS
    waiting = Call.objects.filter(pk=call.pk, status=Status.PENDING_APPROVAL, preview=None)
    while time.monotonic() < until and waiting.exists():
        release_connection()
        time.sleep(0.05)


def take_on_host(call_id: UUID) -> None:
    """A step whose target cannot be shown is not worth a person's time, so it ends here."""
    call = Call.objects.filter(pk=call_id, status=Status.PENDING_APPROVAL).first()
    if call is None or (here := browser.route_to_page_host(call, "reach.preview")) is False:
        return
    reader, lost = SnapshotReader.of(call, built_in=True), Outcome(None, browser.LOST.as_json(), "", 0)
    outcome = reader.read("preview", built_in="preview") if here is True else lost
    _publish(reader, outcome, ends_call=bool(outcome.error))


def _publish(reader: SnapshotReader, outcome: Outcome, *, ends_call: bool) -> None:
    with transaction.atomic(), acting_as(Actor(ACTOR)):
        call = Call.objects.locked().get(pk=reader.call.pk)
        if call.status != Status.PENDING_APPROVAL or call.params != reader.call.params:
            return
        # A new round signs today's configuration, which must not revive a call that is void.
        if not (call.approval and digest_matches(call, call.action)):
            return
        if ends_call and outcome.error:
            end_unsent(call, Status.DENIED, Problem(**outcome.error), actor=ACTOR)
            return
        earlier = _sealed_preview(call)
        if outcome.error and earlier:
            return
        drifted = changes_since(earlier, reader, state_in(reader, outcome)) if earlier else []
        if drifted or not (earlier or outcome.error):
            voted = call.approval.reviews.filter(digest=call.approval.digest).exists()
            unsent = Notice.objects.filter(call=call, digest=call.approval.digest)
            start_new_round(call, call.action)
            if voted:
                notifications.notify_approvers(call)
            else:
                unsent.update(digest=call.approval.digest)
        _store(call, reader, outcome, changes=drifted or (earlier and earlier.changes))


def reopen_if_drifted(reader: SnapshotReader, before: Outcome) -> bool:
    """For a call that is about to start, if the data is no longer what its approvers saw.

    A browser step and a derived undo check that for themselves.
    """
    call = reader.call
    preview = (
        None if before.error or call.probe.kind.keeps_sessions or call.restores else _sealed_preview(call)
    )
    changes = changes_since(preview, reader, before.result) if preview else []
    if not changes:
        return False
    outcome = reader.read("preview", built_in="preview") if reader.source == BUILT_IN else before
    with transaction.atomic(), acting_as(Actor(ACTOR)):
        call.approval = Call.objects.locked().get(pk=call.pk).approval
        body = {"reason": "the data has changed since it was previewed", "round": call.round + 1}
        if outcome.error and outcome.error["code"] in _POINTLESS:
            transition(call, Status.FAILED, actor=ACTOR, leaving=[Status.QUEUED], error=outcome.error)
        elif transition(call, Status.PENDING_APPROVAL, actor=ACTOR, body=body, deadline=None):
            start_new_round(call, call.action, extend=True)
            _store(call, reader, outcome, changes=changes)
            notifications.notify_approvers(call)
    return True


def _sealed_preview(call: Call) -> Preview | None:
    return Preview.objects.filter(call=call).exclude(seal="").first()


def state_in(reader: SnapshotReader, outcome: Outcome) -> Any:
    return outcome.result["state"] if reader.source == BUILT_IN else outcome.result


def compared_part(reader: SnapshotReader, state: Any) -> Any:
    ignored = reader.call.action.ignore_changes
    # Rows are flat, so there `orders.updated_at` means the column.
    paths = FieldPaths(name.rpartition(".")[2] if reader.source == BUILT_IN else name for name in ignored)
    return paths.remove_from(state)


def _masked_seals(reader: SnapshotReader, state: Any) -> dict[str, str]:
    """They show which hidden field has changed, without showing its value."""
    compared = compared_part(reader, state)
    hidden = differences(compared, reader.redactor(compared))
    return {field.path: sign("masked", f"{reader.call.id} {field.text_of(field.before)}") for field in hidden}


def changes_since(preview: Preview, reader: SnapshotReader, state: Any) -> list[dict[str, str]]:
    earlier, now = (compared_part(reader, side) for side in (preview.data["state"], reader.redactor(state)))
    found = {c.path: (c.text_of(c.before), c.text_of(c.after)) for c in differences(earlier, now)}
    for path, seal in _masked_seals(reader, state).items():
        if (preview.masked_seals or {}).get(path, seal) != seal:
            found.setdefault(path, (MASK, CHANGED))
    return [{"field": path, "from": old, "to": new} for path, (old, new) in found.items()]


def fields_of(reader: SnapshotReader, outcome: Outcome, *, changes: Any) -> dict[str, Any]:
    """Those of a Preview."""
    redact = reader.redactor
    values = {"source": reader.source, "changes": changes, "data": None, "seal": "", "masked_seals": {}}
    values |= redacted({"error": outcome.error}, redact)
    if not outcome.error:
        state = state_in(reader, outcome)
        parts = outcome.result if reader.source == BUILT_IN else {"state": state}
        values["data"] = data = {name: redact(part) for name, part in parts.items()}
        if data.get("after"):
            data["after"] = mark_changes(data["after"], before=state, after=parts["after"])
        values["seal"] = sign("preview", exact_json.canonical(compared_part(reader, state)))
        values["masked_seals"] = _masked_seals(reader, state)
    return values


def _store(call: Call, reader: SnapshotReader, outcome: Outcome, *, changes: Any) -> None:
    values = fields_of(reader, outcome, changes=changes)
    Preview.objects.update_or_create(call=call, defaults=values)
    body = {"source": reader.source, "digest": values["seal"], "round": call.round}
    record_event(call, Kind.PREVIEW_TAKEN, body, actor=ACTOR)
