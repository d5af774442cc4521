"""Answering HTTP in one process, and stopping without cutting a call short."""

import asyncio
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn

from reach_platform.cli.processes.impatient_http import ImpatientProtocol

_CALLERS_WAIT_SECONDS = 15
LONGEST_STOP = 55  # Compose and systemd are told to wait longer


class _Server(uvicorn.Server):
    greeting = ""
    on_stop: Callable[[], None]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.greeting and self.started:
            print(self.greeting, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        from reach_platform.gateway import waiting

        waiting.stopping.set()
        self.on_stop()
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        from reach_platform.asgi import threads

        loop = asyncio.get_running_loop()
        until = loop.time() + LONGEST_STOP
        loop.call_later(_CALLERS_WAIT_SECONDS, threads.cut_callers_off)
        await super().shutdown(sockets)
        while threads.are_busy and not self.force_exit and loop.time() < until:
            await asyncio.sleep(0.1)


def answer_requests(
    listener: socket.socket, *, greeting: str = "", on_stop: Callable[[], None] = lambda: None
) -> None:
    from django.conf import settings

    config = uvicorn.Config(
        "reach_platform.asgi:application",
        http=ImpatientProtocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.REACH_TRUSTED_PROXIES),
        forwarded_allow_ips=settings.REACH_TRUSTED_PROXIES,
        timeout_graceful_shutdown=LONGEST_STOP,
    )
    web = _Server(config)
    web.greeting, web.on_stop = greeting, on_stop
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, web.handle_exit)
    web.run([listener])
