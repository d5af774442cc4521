"""Whether a write can be undone, before it is approved and after it has run."""

from django.utils.translation import gettext_lazy as _

from probes.kinds.undo import Blocker
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.outbound.snapshots import SnapshotReader

REASONS = {
    Blocker.NOT_DECLARED: _("Its action has no undo."),
    Blocker.SWITCHED_OFF: _("Undo is switched off for its action."),
    Blocker.NOT_A_WRITE: _("It only reads."),
    Blocker.NOT_SUCCEEDED: _("It is not known to have taken effect."),
    Blocker.IS_UNDO: _("It is itself an undo."),
    Blocker.UNDONE: _("It has been undone already."),
    Blocker.NOT_KEPT: _("The old values are not kept, or no longer."),
    Blocker.NOTHING_CHANGED: _("It changed nothing."),
    Blocker.TOO_LARGE: _("The old values are too large to keep."),
    Blocker.UNREADABLE: _("What it changes could not be read."),
    Blocker.NO_VALUES: _("The values that its undo needs were missing, masked or not valid."),
    Blocker.OTHER_TARGET: _("Its probe now leads somewhere else."),
    Blocker.NOT_ALLOWED: _("Its undo would be refused, for lack of a grant or by a rule."),
    Blocker.STATEMENT: _("Its statement is not a plain INSERT, UPDATE or DELETE on one table."),
    Blocker.TABLE: _("Its table has no primary key, or is not an ordinary table."),
    Blocker.KEY_CHANGED: _("It changes a primary key."),
    Blocker.TRIGGER: _("Its table has a trigger, whose effects cannot be put back."),
    Blocker.CASCADE: _("A cascade changes rows of another table too."),
}


def blocker_of(call: Call) -> Blocker | None:
    """For a call that has not ended, this is what is expected once it has."""
    if call.undone_by:
        return Blocker.UNDONE
    if call.undoable:
        if call.action.probe_id != call.probe_id:
            return Blocker.OTHER_TARGET
        return Blocker.SWITCHED_OFF if call.action.undo is False else None
    if call.undoes_id or not call.write:
        return Blocker.IS_UNDO if call.write else Blocker.NOT_A_WRITE
    if call.status not in (*UNFINISHED, Status.SUCCEEDED):
        return Blocker.NOT_SUCCEEDED
    known = Blocker(call.undo_blocker) if call.undo_blocker else call.action.undo_blocker
    return known or (None if call.status in UNFINISHED else Blocker.NOT_KEPT)


def refusal(blocker: Blocker) -> Problem:
    return Problem(
        Code.NOT_UNDOABLE, f"{_('This call cannot be undone.')} {REASONS[blocker]}", {"reason": blocker.value}
    )


def predict_blocker(call: Call) -> None:
    """For a call that has begun to wait. Only the target knows of its keys, triggers and cascades."""
    if call.undoes_id or not (call.action.derives_undo and call.probe.kind.undo_depends_on_target):
        return
    reader = SnapshotReader.of(call, built_in=True)
    outcome = None if breaker.is_open(call.probe) else reader.read("undo", built_in="predict_undo_blocker")
    call.undo_blocker = (outcome.result or "") if outcome and not outcome.error else Blocker.UNREADABLE.value
    Call.objects.filter(pk=call.pk, status=Status.PENDING_APPROVAL).update(undo_blocker=call.undo_blocker)
