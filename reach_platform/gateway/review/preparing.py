"""What is done for a call that has just begun to wait, before people are told of it."""

from probes.outbound import Outcome
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.review import previews, standing
from reach_platform.gateway.undo import availability


def prepare(call: Call, reads: dict[str, Outcome]) -> None:
    """Nobody needs a preview of a call that standing approvals decide. Any other gets their votes after it."""
    standing.vote(call, only_if_enough=True)
    if call.status == Status.PENDING_APPROVAL:
        availability.predict_blocker(call)
        previews.prepare(call, reads)
        standing.vote(call)
    notifications.release(call)
