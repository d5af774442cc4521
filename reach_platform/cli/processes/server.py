"""The server process, and the children that it keeps running."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Sequence
from types import FrameType

import uvicorn

from reach_platform.cli.processes.children import Child, Role, start_children
from reach_platform.home import Home, UserError

_DRAIN_SECONDS = 15


def listen(host: str, port: int) -> socket.socket:
    """Call before Django is set up, since links default to this address."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UserError(f"Cannot listen on {host}:{port}: {reason}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    if not Home.current().variables().get("REACH_PUBLIC_URL"):
        name = "127.0.0.1" if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
        os.environ["REACH_PUBLIC_URL"] = f"http://{name}:{listener.getsockname()[1]}"
    return listener


class _Server(uvicorn.Server):
    greeting = ""
    children: Sequence[Child] = ()
    stopping: threading.Event

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.greeting and self.started:
            print(self.greeting, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.stopping.set()
        for child in self.children:
            child.ask_to_stop()
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True


def answer_requests(listener: socket.socket, *, greeting: str = "", children: Sequence[Child] = ()) -> None:
    from django.conf import settings

    from reach_platform.gateway import waiting

    config = uvicorn.Config(
        "reach_platform.asgi:application",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.REACH_TRUSTED_PROXIES),
        forwarded_allow_ips=settings.REACH_TRUSTED_PROXIES,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    web = _Server(config)
    web.greeting, web.children, web.stopping = greeting, children, waiting.stopping
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, web.handle_exit)
    web.run([listener])


def serve(
    home: Home, listener: socket.socket, *, workers: int, greeting: str, may_fork: bool = False
) -> None:
    from django.conf import settings
    from django.db import DatabaseError

    from audit.heads import sign_head
    from reach_platform.gateway import waiting
    from reach_platform.manifest.apply import watcher

    roles: list[Role] = [] if settings.REACH_BROKER_URL else ["reach-worker"]
    roles += ["reach-web"] * (workers - 1)
    children = start_children(roles, listener, may_fork=may_fork)
    try:
        applied = watcher.stamps(home)
        watcher.apply_or_warn(home)
        options = {"applied": applied, "stop": waiting.stopping}
        threading.Thread(target=watcher.watch, args=[home], kwargs=options, daemon=True).start()
        answer_requests(listener, greeting=greeting, children=children)
    finally:
        for child in children:
            child.ask_to_stop()
        for child in children:
            child.join(_DRAIN_SECONDS)
        try:
            sign_head()
        except DatabaseError:
            logging.getLogger(__name__).error("The audit chain's head could not be signed at shutdown.")
