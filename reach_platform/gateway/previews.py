"""What an approver is shown of a write's effect, and whether that still holds when it is about to run."""

import time
from typing import Any
from uuid import UUID

from django.db import transaction

from agent_reach import exact_json
from approvals.models import Approval
from audit.actors import Actor, acting_as
from audit.models import Kind
from audit.redaction import Redactor
from audit.signing import signatures
from audit.snapshots import differences
from probes.connections import release_connection
from probes.outbound import Outcome
from reach_platform.gateway import breaker, notices
from reach_platform.gateway.binding import digest_of
from reach_platform.gateway.dispatch import send_task
from reach_platform.gateway.models import Call, Preview, Status
from reach_platform.gateway.snapshots import BUILT_IN, Reading
from reach_platform.gateway.special import browsing
from reach_platform.gateway.transitions import move, note, redacted

ACTOR = "gateway"
_HOST_SECONDS = 20


def _seals(call: Call, state: Any) -> list[str]:
    return signatures("preview", exact_json.canonical(Redactor(fields=call.action.ignore_changes)(state)))


def prepare(call: Call) -> None:
    """For a call that has just begun to wait. It only reads."""
    if not call.action.has_snapshot or breaker.is_open(call.probe):
        return
    if not call.probe.kind.keeps_sessions:
        take(call)
        return
    send_task("reach.preview", str(call.id))
    until = time.monotonic() + _HOST_SECONDS
    waiting = Call.objects.filter(pk=call.pk, status=Status.PENDING_APPROVAL, preview=None)
    while time.monotonic() < until and waiting.exists():
        release_connection()
        time.sleep(0.05)
    call.refresh_from_db(fields=["status", "error", "approval"])


def take_on_host(call_id: UUID) -> None:
    """A step whose target cannot be shown is not worth a person's time, so it ends here."""
    call = Call.objects.filter(pk=call_id, status=Status.PENDING_APPROVAL).first()
    if call is None or (here := browsing.is_hosted_here(call, "reach.preview")) is False:
        return
    outcome = Reading.of(call, built_in=True).read("preview", built_in="preview") if here is True else None
    if outcome and not outcome.error:
        _store(call, BUILT_IN, outcome)
        return
    with transaction.atomic(), acting_as(Actor(ACTOR)):
        call = Call.objects.locked().get(pk=call_id)
        if call.status == Status.PENDING_APPROVAL and call.approval:
            call.approval.close(Approval.Status.CANCELLED)
            move(
                call, Status.DENIED, actor=ACTOR, error=outcome.error if outcome else browsing.LOST.as_json()
            )


def _read(call: Call) -> tuple[str, Outcome]:
    reading = Reading.of(call)
    return reading.source, reading.read("preview", built_in="preview")


def take(call: Call) -> None:
    _store(call, *_read(call))


def retake(call: Call) -> None:
    """After an edit. The editor's vote was given on the earlier state, so that state still binds."""
    earlier = Preview.objects.filter(call=call).exclude(seal="").first()
    if call.action.has_snapshot and not call.probe.kind.keeps_sessions:
        source, outcome = _read(call)
        if not (earlier and outcome.error):
            _store(call, source, outcome, seal=earlier.seal if earlier else "")


def _store(call: Call, source: str, outcome: Outcome, *, changes: Any = None, seal: str = "") -> None:
    shown = outcome.result if source == BUILT_IN or outcome.error else {"state": outcome.result}
    kept = redacted({"result": shown, "error": outcome.error}, Reading.of(call).redactor)
    seal = "" if outcome.error else seal or _seals(call, shown["state"])[0]
    with transaction.atomic():
        values = {
            "source": source,
            "data": kept["result"],
            "error": kept["error"],
            "seal": seal,
            "changes": changes,
        }
        Preview.objects.update_or_create(call=call, defaults=values)
        note(call, Kind.PREVIEW_TAKEN, {"source": source, "digest": seal}, actor=ACTOR)


def sent_back_as_stale(call: Call, state: Any) -> bool:
    """True if the data is no longer what the approvers saw, and the call is theirs to review again."""
    preview = Preview.objects.filter(call=call).exclude(seal="").first()
    if preview is None or call.probe.kind.keeps_sessions or preview.seal in _seals(call, state):
        return False
    now = Reading.of(call).redactor(state)
    changes = [
        {"field": change.path, "from": change.text_of(change.before), "to": change.text_of(change.after)}
        for change in differences(preview.data["state"], now)
    ][:50]
    source, outcome = (
        _read(call) if preview.source == BUILT_IN else (preview.source, Outcome(state, None, "", 0))
    )
    with transaction.atomic(), acting_as(Actor(ACTOR)):
        approval = Call.objects.locked().get(pk=call.pk).approval
        call.round += 1
        body = {"reason": "the data has changed since it was previewed", "round": call.round}
        if approval and move(
            call, Status.PENDING_APPROVAL, actor=ACTOR, body=body, round=call.round, deadline=None
        ):
            approval.reopen(digest_of(call, call.action))
            _store(call, source, outcome, changes=changes)
            call.approval = approval
            notices.tell_approvers(call)
    return True
