"""Which process a job runs in. Children are kept warm and replaced when they die.

Network kinds share one. Files and users' code get one to themselves, which can be killed alone.
The browser has one of its own.
"""

import atexit
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from agent_reach import ProbeError
from probes.kinds import kind_named
from probes.sandbox import confinement
from probes.sandbox.process import Nested, Process
from probes.sandbox.protocol import Job, Reply
from probes.sandbox.watching import Watcher

SHARED_MEMORY = 1536 * 1024 * 1024  # thread stacks count towards this
ISOLATED_MEMORY = 512 * 1024 * 1024
MOST_ISOLATED = 6  # busy at once, for each probe
_MOST_IDLE = 6
_REVOKE_SECONDS = 3.0

_lock = threading.Lock()
_shared: dict[str, Process] = {}  # by the kind that each was started for
_idle: list[tuple[tuple[str, str], Process]] = []  # by probe and confinement; least recently used first
_turns: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(MOST_ISOLATED))


def warm(kind: str = "http") -> Process:
    with _lock:
        if kind not in _shared or not _shared[kind].alive:
            # Chromium would inherit a memory limit, and reserves far more than it uses.
            _shared[kind] = Process(memory=SHARED_MEMORY if kind == "http" else 0, first_kind=kind)
        return _shared[kind]


def run(
    job: Job,
    nested: Nested | None = None,
    before_sending: Callable[[], None] = lambda: None,
    watcher: Watcher | None = None,
) -> Reply:
    kind = kind_named(job.type)
    if not kind.isolated:
        process = warm(job.type if kind.keeps_sessions and job.request else "http")
        before_sending()
        return process.run(job, watcher=watcher)
    with _lock:
        # By depth too, or calls that wait for their own nested calls could hold every place.
        turn = _turns[f"{job.probe} {job.request and job.request['depth']}"]
    started = time.monotonic()
    if not turn.acquire(timeout=job.timeout / 2):
        busy = "The probe is busy with other calls. Nothing was sent; try again."
        return Reply.failure(ProbeError(busy, code="timeout", callers_fault=True))
    try:
        before_sending()
        return _run_alone(
            replace(job, timeout=round(job.timeout - (time.monotonic() - started), 1) or job.timeout), nested
        )
    finally:
        turn.release()


def _take_idle(probe: str, confined_as: str | None = None) -> Process | None:
    with _lock:
        _idle[:] = [entry for entry in _idle if entry[1].alive]
        places = [
            place for place, (key, _) in enumerate(_idle) if key[0] == probe and confined_as in (None, key[1])
        ]
        return _idle.pop(places[-1])[1] if places else None


def _run_alone(job: Job, nested: Nested | None) -> Reply:
    kind = kind_named(job.type)
    launcher = kind(job.probe, kind.Config.model_validate(job.config)).launcher()
    key = (job.probe, f"{launcher} {confinement.own_files_version()}" if launcher else "")
    process = _take_idle(*key) or Process(memory=ISOLATED_MEMORY, first_kind=job.type, launcher=launcher)
    reusable = False
    try:
        reply = process.run(job, nested)
        reusable = process.alive and not reply.unfinished and job.operation != "discover"
        return reply
    finally:
        with _lock:
            _idle.extend([(key, process)] if reusable else [])
            surplus = _idle.pop(0)[1] if len(_idle) > _MOST_IDLE else None
        for spent in filter(None, [surplus, None if reusable else process]):
            spent.kill()


def revoke(probe: str) -> None:
    """Have this process's children drop a probe's connections."""
    job = Job("revoke", probe, "", {}, {}, _REVOKE_SECONDS)
    for shared in list(_shared.values()):
        shared.run(job)
    while process := _take_idle(probe):
        process.run(job)
        process.kill()


def end_session(probe: str, session_id: str) -> None:
    if process := _shared.get("browser"):
        process.run(Job("end_session", probe, "", {}, {}, _REVOKE_SECONDS, argument=session_id))


@atexit.register
def stop() -> None:
    with _lock:
        for process in [*_shared.values(), *(process for _, process in _idle)]:
            process.kill()
