"""Sending work to the workers. A lost message loses nothing: the sweep finds the work in the database."""

import logging
from typing import Any
from uuid import UUID

from reach_platform.celery import app, worker_queue

logger = logging.getLogger(__name__)


def send_task(name: str, argument: object, *, after: float = 0, worker: str | None = None) -> None:
    queue: Any = worker_queue(worker) if worker else None
    try:
        app.send_task(name, args=[argument], countdown=after or None, queue=queue, ignore_result=True)
    except Exception as error:
        logger.warning("%s(%s) waits until the broker is back (%s).", name, argument, type(error).__name__)


def enqueue(call_id: UUID, *, after: float = 0) -> None:
    send_task("reach.run_call", str(call_id), after=after)


def enqueue_plan(plan_id: UUID | None, *, after: float = 0) -> None:
    send_task("reach.advance_plan", str(plan_id), after=after)
