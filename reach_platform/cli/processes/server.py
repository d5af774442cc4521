"""The server process, and the children that it keeps running."""

import logging
import os
import socket
import threading

from reach_platform.cli.processes.children import Role, start_children
from reach_platform.cli.processes.web import LONGEST_STOP, answer_requests
from reach_platform.home import Home, UserError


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

    def stop_children() -> None:
        for child in children:
            child.ask_to_stop()

    try:
        applied = home.stamps()
        watcher.apply_or_warn(home)
        options = {"applied": applied, "stop": waiting.stopping}
        threading.Thread(target=watcher.watch, args=[home], kwargs=options, daemon=True).start()
        answer_requests(listener, greeting=greeting, on_stop=stop_children)
    finally:
        stop_children()
        for child in children:
            child.join(LONGEST_STOP)
        try:
            sign_head()
        except DatabaseError:
            logging.getLogger(__name__).error("The audit chain's head could not be signed at shutdown.")
