"""The server's handle on one sandbox process."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

from agent_reach import ProbeError
from probes.sandbox.progress import outcome_unknown
from probes.sandbox.protocol import LONGEST_LINE, Job, Reply, decode, encode
from probes.units import format_duration

# The child keeps the deadline itself. This much later, it is taken to be stuck.
GRACE = 3.0
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")
_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
# Appended, not put in PYTHONPATH: an installed root must not come before the standard library.
_START = (
    "import runpy,sys; sys.path.append(sys.argv.pop()); runpy.run_module(sys.argv.pop(1), {}, '__main__')"
)


class Process:
    def __init__(self, *, memory: int) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, "probes.sandbox.child", str(memory), str(_PACKAGE_ROOT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            cwd="/",
            start_new_session=True,
        )
        self._ids = itertools.count()
        self._waiting: dict[int, Future[Reply | None]] = {}
        self._writing = threading.Lock()
        self._ended = False
        self._reader = threading.Thread(target=self._read_replies, daemon=True, name="sandbox-reader")
        self._reader.start()

    @property
    def alive(self) -> bool:
        return not self._ended

    def run(self, job: Job) -> Reply:
        assert self._child.stdin
        job_id, future = next(self._ids), Future[Reply | None]()
        self._waiting[job_id] = future
        try:
            with self._writing:
                if self._ended:
                    raise BrokenPipeError
                self._child.stdin.write(encode(job_id, job))
                self._child.stdin.flush()
            reply = future.result(timeout=job.timeout + GRACE)
        except TimeoutError:
            self.kill()
            return _lost(job, f"The probe did not finish within {format_duration(job.timeout)}.", "timeout")
        except OSError:
            return Reply.failure(ProbeError("The sandbox was restarting. Nothing was sent; try again."))
        finally:
            del self._waiting[job_id]
        return reply or _lost(job, "The probe's process ended before it answered.", "upstream_error")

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
                if future := self._waiting.get(job_id):
                    future.set_result(Reply(**fields))
        self._signal_group()
        with self._writing, contextlib.suppress(OSError):
            self._ended = True
            self._child.stdin.close()
        for future in list(self._waiting.values()):
            if not future.done():
                future.set_result(None)
        self._child.stdout.close()
        self._child.wait()


def _lost(job: Job, what: str, code: str) -> Reply:
    return Reply.failure(outcome_unknown(what) if job.write else ProbeError(f"{what} Try again.", code=code))
