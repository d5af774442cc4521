"""The server's threads, and how much it takes on. Only the event loop calls this."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from django.db import close_old_connections

from reach_platform.gateway.calls import waiting

T = TypeVar("T")

THREADS = 400  # a call holds one while its target answers
MOST_FOR_AGENTS = 360  # so that people can still sign in and stop one
MOST_WAITING = 5000  # long polls, which hold none


class Threads:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._requests = self._waiting = 0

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

    async def run(self, work: Callable[[], T]) -> T:
        """Where `work` is a long poll, its answer is kept back, and it runs again when its call changes."""
        hold, loop = waiting.Hold(), asyncio.get_running_loop()

        def on_thread() -> T:
            earlier = waiting.hold.set(hold)
            try:
                return work()
            finally:
                waiting.hold.reset(earlier)
                close_old_connections()

        while True:
            answer = await loop.run_in_executor(self._executor, on_thread)
            if not (hold.woken and hold.until):
                return answer
            woken, hold.woken = asyncio.wrap_future(hold.woken), None
            self._waiting += 1
            try:
                await asyncio.wait_for(woken, hold.until - monotonic())
            except TimeoutError:
                return answer
            finally:
                self._waiting -= 1
