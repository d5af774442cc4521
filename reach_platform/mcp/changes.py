"""Telling a client that listens when its lists have changed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from django.db import DatabaseError

from reach_platform.accounts import credentials
from reach_platform.accounts.models import Session
from reach_platform.gateway import waiting
from reach_platform.gateway.access import config
from reach_platform.gateway.policy import catalogue
from reach_platform.runtime.threads import Threads

_PAUSE = 1


def _offered(session: Session) -> object:
    """None once the session has ended."""
    today = config.latest()
    current = today.session(session.pk, client_ip=session.client_ip)
    if credentials.session_problem(current):
        return None
    actions = catalogue.granted(current.agent, current.user).values_list(
        "pk", "revision", "probe__revision", "withheld"
    )
    return [current.agent.revision, today.policies, *actions]


class Changes:
    """One query a second in each process, however many listen."""

    def __init__(self, threads: Threads) -> None:
        self._threads, self._revision, self._read_at = threads, 0, 0.0

    async def _latest(self) -> int:
        if time.monotonic() > self._read_at + _PAUSE:
            self._read_at = time.monotonic()
            self._revision = await self._threads.run(lambda: config.latest().revision)
        return self._revision

    async def of(self, session: Session) -> AsyncIterator[None]:
        """It ends with the session, the database or the server. The client then connects again."""
        with self._threads.idling(), suppress(DatabaseError):
            revision, offered = await self._latest(), await self._threads.run(partial(_offered, session))
            while offered is not None and not waiting.stopping.is_set():
                await asyncio.sleep(_PAUSE / 4)
                if revision != (revision := await self._latest()):
                    earlier, offered = offered, await self._threads.run(partial(_offered, session))
                    if offered not in (earlier, None):
                        yield
