"""Processes that `reach serve` runs beside itself. Each ends when its parent does, however that dies."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Literal

from reach_platform.cli.boot import set_up

logger = logging.getLogger(__name__)

_RESTART_PAUSE = 0.5
_ORPHAN_SECONDS = 20


class Child:
    def __init__(self, role: Literal["web", "worker"], *, listener: socket.socket | None = None) -> None:
        self._role = role
        self._descriptors = [listener.fileno()] if listener else []
        self._stopping = threading.Event()
        self._process = self._start()
        self._keeper = threading.Thread(target=self._keep_running, daemon=True)
        self._keeper.start()

    def _start(self) -> subprocess.Popen[bytes]:
        # -P, or a project's probes/ folder would shadow our package. Its own session, so that Ctrl-C
        # reaches only the parent, which then lets running calls finish.
        start = f"from {__name__} import main; main()"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", start, self._role, *map(str, self._descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # Celery announces itself there; logs go to standard error
            pass_fds=self._descriptors,
            start_new_session=True,
        )

    def _keep_running(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopping.wait(_RESTART_PAUSE):
                return
            logger.error("The %s process ended with status %s; starting another.", self._role, status)
            self._process = self._start()

    def ask_to_stop(self) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            self._process.terminate()

    def join(self, timeout: float) -> None:
        self._keeper.join(timeout)
        self._process.kill()
        self._process.wait()


def _end_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_SECONDS)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    set_up()
    if sys.argv[1] == "web":
        from reach_platform.cli.processes.server import answer_requests

        answer_requests(socket.socket(fileno=int(sys.argv[2])))
    else:
        from reach_platform.cli.processes.worker import run_worker

        run_worker(with_scheduler=True)
