"""Processes that `reach serve` runs beside itself. Each ends when its parent does, however that dies."""

import gc
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal

from reach_platform.cli.boot import set_up
from reach_platform.cli.processes.web import answer_requests

logger = logging.getLogger(__name__)

Role = Literal["reach-web", "reach-worker"]  # as `top` shows them

_RESTART_PAUSE = 0.5
_ORPHAN_SECONDS = 20


@cache
def _parent_pipe() -> tuple[int, int]:
    """Children read it. Only the parent holds its other end and never writes, so a read ends when the parent does."""
    return os.pipe()


class _Forked:
    """The part of `Popen` that `Child` uses."""

    def __init__(self, pid: int) -> None:
        self._pid, self._has_ended = pid, False

    def wait(self) -> int:
        status = os.waitpid(self._pid, 0)[1]
        self._has_ended = True
        return os.waitstatus_to_exitcode(status)

    def send_signal(self, number: int) -> None:
        if not self._has_ended:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)


class Child:
    def __init__(self, role: Role, listener: socket.socket, *, fork: bool) -> None:
        self._role, self._listener = role, listener
        self._stopping, self._asked_at = threading.Event(), 0.0
        self._process = self._fork() if fork else self._spawn()
        self.keeper = threading.Thread(target=self._keep_running, daemon=True)

    def _fork(self) -> _Forked:
        if pid := os.fork():
            return _Forked(pid)
        os.setsid()
        os.dup2(_parent_pipe()[0], 0)
        os.close(_parent_pipe()[1])
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        _run(self._role, self._listener)
        sys.exit()

    def _spawn(self) -> subprocess.Popen[bytes]:
        # -P, or a project's probes/ folder would shadow our package.
        start = f"from {__name__} import main; main()"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", start, self._role, str(self._listener.fileno())],
            stdin=_parent_pipe()[0],
            stdout=subprocess.DEVNULL,  # Celery announces itself there; logs go to standard error
            pass_fds=[self._listener.fileno()],
            start_new_session=True,  # so that Ctrl-C reaches only the parent, which lets running calls finish
        )

    def _keep_running(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopping.wait(_RESTART_PAUSE):
                return
            name = self._role.removeprefix("reach-")
            logger.error("The %s process ended with status %s; starting another.", name, status)
            self._process = self._spawn()

    def ask_to_stop(self) -> None:
        if not self._stopping.is_set():
            self._asked_at = time.monotonic()
            self._stopping.set()
            self._process.send_signal(signal.SIGTERM)

    def join(self, timeout: float) -> None:
        """Kills it `timeout` seconds after it was asked to stop."""
        self.keeper.join(self._asked_at + timeout - time.monotonic())
        self._process.send_signal(signal.SIGKILL)
        self.keeper.join()


def start_children(roles: list[Role], listener: socket.socket, *, may_fork: bool) -> list[Child]:
    """Forked children share the memory of the code that is loaded by now. They exit through the caller's stack."""
    _parent_pipe()
    if fork := may_fork and sys.platform == "linux":  # macOS's own libraries do not survive a fork
        _prepare_to_fork(with_mcp="reach-web" in roles)
    # Another thread may hold a lock, which the child would never see released.
    children = [Child(role, listener, fork=fork and threading.active_count() == 1) for role in roles]
    for child in children:
        child.keeper.start()
    return children


def _prepare_to_fork(*, with_mcp: bool) -> None:
    """The MCP SDK adds a second to the start, which pays only where several processes would each load it."""
    from django.db import connection
    from django.urls import get_resolver

    from audit import group_commit

    get_resolver().check()  # loads the views
    if with_mcp:
        import_module("reach_platform.mcp.endpoint")
    connection.close()
    if connection.vendor == "postgresql":
        connection.close_pool()  # type: ignore[attr-defined]
        group_commit.disconnect()
    gc.freeze()  # a collection would write to every shared page


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_SECONDS)
    os._exit(1)


def _run(role: str, listener: socket.socket) -> None:
    with suppress(OSError):
        Path("/proc/self/comm").write_text(role)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if role == "reach-web":
        answer_requests(listener)
    else:
        from reach_platform.cli.processes.worker import run_worker

        listener.close()  # or the port would stay taken while an orphan finishes its calls
        run_worker(with_scheduler=True)


def main() -> None:
    set_up()
    _run(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
