"""The server's handle on one sandbox process."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from agent_reach import ProbeError
from probes import proxy
from probes.kinds import kind_named
from probes.project import project_root
from probes.sandbox.progress import outcome_unknown
from probes.sandbox.protocol import LONGEST_LINE, Job, Reply, decode, encode
from probes.sandbox.watching import Watcher
from probes.units import format_duration

# The child keeps the deadline itself. This much later, it is taken to be stuck.
GRACE = 3.0
_CANCEL_PAUSE = 0.5
_NO_CALL = {"error": {"code": "policy_denied", "message": "No call is running.", "details": {}}}
_INHERITED = (
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HOME",
    "REACH_CHROMIUM",
    "REACH_SANDBOX",
    "REACH_DATABASE_FILE",
    "PLAYWRIGHT_BROWSERS_PATH",
    *proxy.VARIABLES,
)
_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
# Appended, not put in PYTHONPATH: an installed root must not come before the standard library.
_START = (
    "import runpy,sys; sys.path.append(sys.argv.pop()); runpy.run_module(sys.argv.pop(1), {}, '__main__')"
)


Nested = Callable[[str, dict[str, Any]], dict[str, Any]]


@contextlib.contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """A child inherits this. systemd signals every process at once, and a sandbox must outlast the running calls."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


class Process:
    def __init__(self, *, memory: int, first_kind: str, launcher: Sequence[str] = ()) -> None:
        arguments = ["probes.sandbox.child", str(memory), first_kind, str(_PACKAGE_ROOT)]
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with _sigterm_blocked():
            self._child = subprocess.Popen(
                [*launcher, sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=inherited | proxy.standard_variables() | {"REACH_HOME": str(project_root())},
                cwd="/",
                start_new_session=True,
            )
        self._ids = itertools.count()
        self._waiting: dict[int, SimpleQueue[Reply | None]] = {}
        self._writing = threading.Lock()
        self._ended = False
        self._stuck = False
        self._reader = threading.Thread(target=self._read_replies, daemon=True, name="sandbox-reader")
        self._reader.start()

    @property
    def alive(self) -> bool:
        """Whether it takes new jobs."""
        return not (self._ended or self._stuck)

    def run(self, job: Job, nested: Nested | None = None, watcher: Watcher | None = None) -> Reply:
        job_id, replies = next(self._ids), SimpleQueue[Reply | None]()
        self._waiting[job_id] = replies
        try:
            if not self._send(job_id, job):
                return Reply.failure(ProbeError("The sandbox was restarting. Nothing was sent; try again."))
            reply = self._follow(job_id, job, nested, watcher or Watcher())
        except Empty:
            self._stuck = True
            return _lost(job, f"The probe did not finish within {format_duration(job.timeout)}.", "timeout")
        finally:
            del self._waiting[job_id]
            # Only after the last job, since killing it would leave the other writes `unknown`.
            if self._stuck and not self._waiting:
                self.kill()
        ended = "The probe's process ended before it answered; it exited, or ran out of memory."
        return reply or _lost(job, ended, "upstream_error")

    def _follow(self, job_id: int, job: Job, nested: Nested | None, watcher: Watcher) -> Reply | None:
        """Until its answer. Raises Empty when its time is up."""
        until = time.monotonic() + job.timeout + GRACE
        while True:
            left = max(until - time.monotonic(), 0)
            try:
                reply = self._waiting[job_id].get(
                    timeout=min(left, _CANCEL_PAUSE) if watcher.may_cancel else left
                )
            except Empty:
                if time.monotonic() >= until:
                    raise
                if watcher.is_cancelled():
                    self._send(job_id, replace(job, operation="cancel"))
                continue
            if reply is None or not (reply.nested or reply.progress or reply.question):
                return reply
            if reply.nested:
                answer = (
                    nested(str(reply.nested["action"]), dict(reply.nested["params"])) if nested else _NO_CALL
                )
                self._send(job_id, replace(job, operation="nested", argument=answer))
            elif kind_named(job.type).relays:  # users' own code could otherwise keep itself running
                if reply.question:
                    self._send(job_id, replace(job, operation="answer", argument=watcher.ask(reply.question)))
                else:
                    watcher.progress(reply.progress or {})
                until = time.monotonic() + job.timeout + GRACE

    def _send(self, job_id: int, job: Job) -> bool:
        assert self._child.stdin
        with self._writing, contextlib.suppress(OSError):
            if not self._ended:
                self._child.stdin.write(encode(job_id, job))
                self._child.stdin.flush()
                return True
        return False

    def kill(self) -> None:
        self._signal_group()
        self._reader.join(GRACE)

    def _signal_group(self) -> None:
        if self._child.returncode is None:  # once reaped, the id may be someone else's
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _read_replies(self) -> None:
        assert self._child.stdin and self._child.stdout
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            while line := self._child.stdout.readline(LONGEST_LINE):
                job_id, fields = decode(line)
                if replies := self._waiting.get(job_id):
                    replies.put(Reply(**fields))
        self._signal_group()
        with self._writing, contextlib.suppress(OSError):
            self._ended = True
            self._child.stdin.close()
        for replies in list(self._waiting.values()):
            replies.put(None)
        self._child.stdout.close()
        self._child.wait()


def _lost(job: Job, what: str, code: str) -> Reply:
    return Reply.failure(outcome_unknown(what) if job.write else ProbeError(f"{what} Try again.", code=code))
