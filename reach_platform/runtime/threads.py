"""The server's threads, and how much it takes on. Only the event loop calls this."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from time import monotonic
from typing import Any, TypeVar

from django.db import close_old_connections

from reach_platform.gateway import waiting
from reach_platform.gateway.calls.queries import still_running

T = TypeVar("T")

THREADS = 400  # a call holds one while its target answers
MOST_FOR_AGENTS = 360  # so that people can still sign in and stop one
MOST_WAITING = 5000  # long polls, which hold none
_MOST_IDLE = 32


class Threads:
    def __init__(self) -> None:
        self._idle: list[ThreadPoolExecutor] = []
        self._room = asyncio.Semaphore(THREADS)  # long polls can all wake at once
        self._requests = self._waiting = self._working = 0

    def has_room(self, *, for_agent: bool) -> bool:
        busy = self._requests - self._waiting
        return busy < MOST_FOR_AGENTS and self._waiting < MOST_WAITING if for_agent else busy < THREADS

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    @contextmanager
    def idling(self) -> Iterator[None]:
        """For a request that stays open without a thread."""
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    @property
    def are_busy(self) -> bool:
        return bool(self._working)

    @cached_property
    def _cut_off(self) -> "asyncio.Future[None]":
        return asyncio.get_running_loop().create_future()

    def cut_callers_off(self) -> None:
        """At shutdown. Their calls go on."""
        self._cut_off.set_result(None)

    async def run(
        self, work: Callable[[], T], *, if_cut_off: Callable[[dict[str, Any]], T] | None = None
    ) -> T:
        """Where `work` is a long poll, its answer is kept back, and it runs again when its call changes.

        `if_cut_off` makes an answer from the call that `work` is still running.
        """
        poll = waiting.LongPoll()

        def on_thread() -> T:
            earlier = waiting.long_poll.set(poll)
            try:
                return work()
            finally:
                waiting.long_poll.reset(earlier)
                close_old_connections()

        while True:
            working = await self._start(on_thread)
            either: list[asyncio.Future[Any]] = [working, self._cut_off]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            while if_cut_off and not working.done():
                if poll.call_id and (call := await self.run(partial(still_running, poll.call_id))):
                    return if_cut_off(call)
                await asyncio.wait([working], timeout=0.2)  # it is not stored while its facts are read
            answer = await asyncio.shield(working)
            if not (poll.woken and poll.until):
                return answer
            woken, poll.woken = asyncio.wrap_future(poll.woken), None
            try:
                with self.idling():
                    await asyncio.wait_for(woken, poll.until - monotonic())
            except TimeoutError:
                return answer

    async def _start(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """On the thread that was last used, so that few are kept: each has a stack, and a connection to SQLite.

        One large executor would use its threads in rotation. From Python 3.12 it also grows under a steady load.
        """
        await self._room.acquire()
        self._working += 1
        thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1)
        done = asyncio.wrap_future(thread.submit(work))
        done.add_done_callback(lambda _: self._rest(thread))
        return done

    def _rest(self, thread: ThreadPoolExecutor) -> None:
        self._working -= 1
        self._room.release()
        self._idle.append(thread)
        if len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).shutdown(wait=False)
