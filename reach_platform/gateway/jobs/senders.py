"""Threads for one kind of message, apart from those that run calls. The database is their queue."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Generic, TypeVar

from django.db import DatabaseError, close_old_connections
from django.db.models import Model, QuerySet
from django.utils import timezone

from reach_platform.gateway import waiting

logger = logging.getLogger(__name__)
Row = TypeVar("Row", bound=Model)

THREADS = 32
EACH_RECEIVER = 4  # so that one that hangs does not hold up the others
LEASE = timedelta(seconds=30)  # a message is due again after this, in case its worker has died


class Senders(Generic[Row]):
    """`pending` are rows with a `due_at`, and `receiver` is their column that says where each goes."""

    def __init__(self, pending: QuerySet[Row], *, receiver: str, send: Callable[[Row], None]) -> None:
        self._pending, self._receiver, self._send = pending, receiver, send
        self._threads = ThreadPoolExecutor(THREADS)
        self._lock = threading.Lock()
        self._busy = Counter[int]()
        self._missed: set[int] = set()  # receivers that were woken while all their threads were busy

    def wake(self, **which: Any) -> None:
        """Starts on the receivers that have a message due."""
        for receiver in self._due(**which).order_by().values_list(self._receiver, flat=True).distinct():
            self._start(receiver)

    def finish(self) -> None:
        """Once the process is stopping."""
        self._threads.shutdown()

    def _due(self, **which: Any) -> QuerySet[Row]:
        return self._pending.filter(due_at__lte=timezone.now(), **which)

    def _start(self, receiver: int) -> None:
        with self._lock:
            if self._busy[receiver] == EACH_RECEIVER:
                self._missed.add(receiver)
            elif not waiting.stopping.is_set():
                self._busy[receiver] += 1
                self._threads.submit(self._send_one, receiver)

    def _take(self, receiver: int) -> Row | None:
        due = self._due(**{self._receiver: receiver})
        while not waiting.stopping.is_set() and (row := due.order_by("attempts", "due_at").first()):
            if due.filter(pk=row.pk).update(due_at=timezone.now() + LEASE):
                return row
        return None

    def _send_one(self, receiver: int) -> None:
        """Only one, so that receivers take turns when every thread is busy."""
        row = None
        try:
            if row := self._take(receiver):
                self._start(receiver)
                self._send(row)
        except DatabaseError as error:
            logger.warning("A message waits until the database is back (%s).", type(error).__name__)
        except Exception:
            logger.exception("A message could not be sent.")
        finally:
            with self._lock:
                self._busy[receiver] -= 1
                has_more = row is not None or receiver in self._missed
                self._missed.discard(receiver)
            if has_more:
                self._start(receiver)
            close_old_connections()
