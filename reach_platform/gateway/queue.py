"""Handing an approved call to a worker, and the worker's claim on it."""

import logging
from uuid import UUID

from django.db import transaction

from audit.actors import Actor, acting_as
from reach_platform.celery import app
from reach_platform.gateway import execution
from reach_platform.gateway.binding import recheck
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.problems import Code, Problem
from reach_platform.gateway.transitions import move

logger = logging.getLogger(__name__)

WORKER = Actor("worker")


def enqueue(call_id: UUID) -> None:
    try:
        app.send_task("reach.run_call", args=[str(call_id)], ignore_result=True)
    except Exception as error:
        logger.warning("Call %s stays queued until the broker is back (%s).", call_id, type(error).__name__)


def run_queued(call_id: UUID) -> None:
    """Safe to deliver any number of times: only one delivery finds the call still `queued`."""
    with transaction.atomic(), acting_as(WORKER):
        call = Call.objects.locked().filter(pk=call_id, status=Status.QUEUED).first()
        if call is None:
            return
        decision = recheck(call)
        if not decision.problem and (approval := call.approval):
            if decision.audience:
                decision.audience.address(approval)
            votes = approval.votes()
            lapsed = Problem(Code.STALE_APPROVAL, "Someone who approved this may no longer do so. Ask again.")
            decision.conclude(
                "votes", f"{votes} of {approval.quorum}" if votes >= approval.quorum else lapsed
            )
        if decision.problem:
            move(
                call,
                Status.DENIED,
                actor=WORKER.label,
                body=decision.as_body(),
                error=decision.problem.as_json(),
            )
            return
        # What runs is the configuration that was just checked, not a later reading of it.
        call.action, call.probe = decision.action, decision.action.probe
        deadline = execution.deadline_for(call.action)
        claimed = move(call, Status.RUNNING, actor=WORKER.label, body=decision.as_body(), deadline=deadline)
    if claimed:
        execution.run(call, recorded=claimed)
