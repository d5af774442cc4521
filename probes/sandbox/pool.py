"""Which process a job runs in. Children are kept warm and replaced when they die."""

import atexit
import threading

from probes.sandbox.process import Process
from probes.sandbox.protocol import Job, Reply

SHARED_MEMORY = 1024 * 1024 * 1024

_lock = threading.Lock()
_shared: Process | None = None


def warm() -> Process:
    global _shared
    with _lock:
        if _shared is None or not _shared.alive:
            _shared = Process(memory=SHARED_MEMORY)
        return _shared


def run(job: Job) -> Reply:
    return warm().run(job)


@atexit.register
def stop() -> None:
    with _lock:
        if _shared is not None:
            _shared.kill()
