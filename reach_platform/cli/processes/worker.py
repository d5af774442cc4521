"""Celery's worker and scheduler."""

import logging
import os
import signal
import threading
import warnings
from contextlib import suppress
from typing import Any

from celery import beat, signals
from celery.exceptions import SecurityWarning
from django.db import DatabaseError, close_old_connections
from kombu.exceptions import OperationalError

from audit.heads import sign_head
from probes.sandbox import pool
from reach_platform.celery import app, worker_queue
from reach_platform.chat.sockets import Sockets
from reach_platform.gateway import waiting
from reach_platform.gateway.jobs import send_events, send_notifications
from reach_platform.gateway.outbound.handlers import browser
from reach_platform.gateway.review import cards

logger = logging.getLogger(__name__)

_SENDERS = (send_notifications.senders, send_events.senders)


class _Scheduler(beat.Scheduler):
    """Keeps no file, since every task is safe to run early or twice."""

    def apply_async(self, entry: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super().apply_async(entry, *arguments, **options)
        except beat.SchedulingError as error:
            logger.warning("%s", error)  # Celery would log two stacks each time
            return None


def _schedule_or_stop() -> None:
    try:
        run_scheduler()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)  # the server starts another worker


def _look_for_messages() -> None:
    """For retries, and for when calls hold every thread that could take the broker's word of a new message."""
    sockets = Sockets()
    while not waiting.stopping.wait(1):
        with suppress(DatabaseError):
            cards.update_outdated()
            sockets.follow_configuration()
            for senders in _SENDERS:
                senders.wake()
        close_old_connections()


def run_worker(*, with_scheduler: bool = False) -> None:
    warnings.simplefilter("ignore", SecurityWarning)  # about root, which is usual in a container
    pool.warm()
    browser.start_hosting()
    app.amqp.queues.add(worker_queue(browser.HOST))
    signals.worker_shutting_down.connect(lambda **_: waiting.stopping.set(), weak=False)
    threading.Thread(target=_look_for_messages, daemon=True).start()
    if with_scheduler:
        threading.Thread(target=_schedule_or_stop, daemon=True).start()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    try:
        app.worker_main(["--quiet", "worker", f"--queues=reach,{browser.HOST}", *quiet])
    finally:
        waiting.stopping.set()
        for senders in _SENDERS:
            senders.finish()
        sign_head()


def run_scheduler() -> None:
    with suppress(OperationalError):  # the broker may not be up yet
        app.send_task("reach.sweep")  # at once, for what a crash or a long stop left behind
    beat.Service(app, scheduler_cls=_Scheduler).start()
