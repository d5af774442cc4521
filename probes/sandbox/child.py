"""The sandbox process: runs jobs from its standard input until that closes."""

import asyncio
import gc
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO

import uvloop

from agent_reach import Caller, ProbeError, Request, exact_json
from probes.kinds import kind_named
from probes.kinds.base import Kind, call_either
from probes.kinds.values import plain, too_large
from probes.sandbox import advice, progress
from probes.sandbox.protocol import Job, Reply, decode, encode, past_deadline
from probes.sandbox.watching import LONGEST_ANSWER_WAIT, LONGEST_WITH_PROGRESS
from probes.units import format_duration

MOST_INSTANCES = 256
_FREE_REPORTS, _PROGRESS_PAUSE = 100, 0.1
THREADS = 48  # for database drivers, which block


class Running:
    """One job, which can tell of its progress, ask its user, and be cancelled."""

    def __init__(self, job: Job, send: Callable[[Reply], None], timeout: asyncio.Timeout) -> None:
        self._job, self._send, self._timeout, self._state = job, send, timeout, progress.current.get()
        self._latest = time.monotonic() + max(job.timeout, LONGEST_WITH_PROGRESS)
        self._reports, self._reported_at, self.is_cancelled = 0, 0.0, False
        self.answers = asyncio.Queue[Any]()
        self._state.report, self._state.ask = self._report, self._ask

    def _allow(self, seconds: float) -> None:
        if not (self._timeout.expired() or self.is_cancelled):
            self._state.deadline = min(time.monotonic() + seconds, self._latest)
            self._timeout.reschedule(
                asyncio.get_running_loop().time() + self._state.deadline - time.monotonic()
            )

    def _report(self, said: dict[str, Any]) -> None:
        """A flood is thinned out."""
        self._reports += 1
        if self._reports <= _FREE_REPORTS or time.monotonic() > self._reported_at + _PROGRESS_PAUSE:
            self._reported_at = time.monotonic()
            self._send(Reply(progress=said))
            self._allow(self._job.timeout)

    async def _ask(self, question: dict[str, Any]) -> Any:
        self._allow(LONGEST_ANSWER_WAIT + self._job.timeout)
        self._send(Reply(question=question))
        answer = await self.answers.get()
        self._allow(self._job.timeout)
        return answer

    def cancel(self) -> None:
        self._allow(0)
        self.is_cancelled = True


class Runner:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._writing, self._nesting = threading.Lock(), threading.Lock()
        self.nested_answers = SimpleQueue[Any]()
        # Keyed by configuration and credential, so that no connection serves two identities.
        self._instances: dict[tuple[str, str], Kind] = {}
        self._running: dict[int, Running] = {}

    def tell(self, job_id: int, job: Job) -> None:
        """What the server says to a job that is under way."""
        if running := self._running.get(job_id):
            running.cancel() if job.operation == "cancel" else running.answers.put_nowait(job.argument)

    async def answer(self, job_id: int, job: Job) -> None:
        seconds = job.seconds_left()
        state = progress.Progress(job.write, time.monotonic() + seconds, job.token, job.owner, sent=False)
        state.seen = job.seen
        progress.current.set(state)
        reply = await self._reply(job_id, job, seconds) if seconds > 0 else Reply.failure(past_deadline())
        self._send(job_id, replace(reply, response=state.response))

    def _send(self, job_id: int, reply: Reply) -> None:
        line = encode(job_id, reply)
        with self._writing:
            self._replies.write(line)
            self._replies.flush()

    async def _reply(self, job_id: int, job: Job, seconds: float) -> Reply:
        try:
            async with asyncio.timeout(seconds) as timeout:
                running = self._running[job_id] = Running(job, partial(self._send, job_id), timeout)
                return Reply(result=await self._run(job_id, job))
        except ProbeError as error:
            error.details = plain(error.details)
            return Reply.failure(error, traceback.format_exc() if error.__cause__ else "")
        except TimeoutError:
            progress.give_up()
            if running.is_cancelled:
                return Reply.failure(
                    ProbeError("This read was cancelled.", code="cancelled", callers_fault=True),
                    unfinished=True,
                )
            what = f"The target did not finish within {format_duration(job.timeout)}."
            return Reply.failure(progress.interrupted(what, code="timeout"), unfinished=True)
        except BaseException as error:  # users' code may call sys.exit
            what = f"The probe failed with {type(error).__name__}."
            what += advice.hint_for(error) if job.type == "custom" else ""
            return Reply.failure(progress.interrupted(what), traceback.format_exc(), unfinished=True)
        finally:
            del self._running[job_id]

    async def _run(self, job_id: int, job: Job) -> Any:
        if job.operation == "end_session":
            for instance in [probe for key, probe in self._instances.items() if key[0] == job.probe]:
                await instance.end_session(job.argument)
            return None
        if job.operation == "revoke":
            for key in [key for key in self._instances if key[0] == job.probe]:
                await call_either(self._instances.pop(key).revoke)
            return None
        probe = await self._instance(job)
        if job.operation in ("discover", "survey"):
            return plain(await call_either(getattr(probe, job.operation)))
        if job.request is None:
            return asdict(await call_either(probe.check))
        caller = job.request["caller"]
        request = replace(
            Request(**job.request), caller=caller and Caller(**caller), gateway=partial(self._nested, job_id)
        )
        arguments = [request, job.argument] if job.operation == "observe" else [request]
        progress.mark_sent()
        result = await call_either(getattr(probe, job.operation), *arguments)
        # An approver must see all of a preview, and each kind bounds its own.
        if job.operation != "preview" and len(exact_json.dumps(result).encode()) > request.max_result_size:
            raise too_large(request.max_result_size, completed=True)
        return result

    def _nested(self, job_id: int, action: str, params: dict[str, Any]) -> Any:
        with self._nesting:
            self._send(job_id, Reply(nested={"action": action, "params": plain(params)}))
            return self.nested_answers.get()

    async def _instance(self, job: Job) -> Kind:
        key = (job.probe, exact_json.canonical([job.type, job.config, job.secrets]))
        probe = self._instances.pop(key, None)
        if probe is None:
            kind = kind_named(job.type)
            probe = kind(job.probe, kind.Config.restore(job.config, job.secrets))
        self._instances[key] = probe  # most recently used last
        if len(self._instances) > MOST_INSTANCES:
            await call_either(self._instances.pop(next(iter(self._instances))).revoke)
        return probe


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off the standard descriptors, so that a stray print cannot corrupt them."""
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return jobs, replies


def main(memory: int, first_kind: str) -> None:
    # It ends with its parent. A handler, unlike a blocked or ignored signal, does not pass to the programs it starts.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    jobs, replies = _take_pipes()
    kind_named(first_kind)  # loaded ahead of the first call
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold secrets
    if sys.platform == "linux" and memory:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    runner, loop = Runner(replies), uvloop.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))

    running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references

    def start(job_id: int, job: Job) -> None:
        running.add(task := loop.create_task(runner.answer(job_id, job)))
        task.add_done_callback(running.discard)

    def read_jobs() -> None:
        try:
            for line in jobs:
                job_id, fields = decode(line)
                if (job := Job(**fields)).operation == "nested":
                    runner.nested_answers.put(job.argument)
                elif job.operation in ("answer", "cancel"):
                    loop.call_soon_threadsafe(runner.tell, job_id, job)
                else:
                    loop.call_soon_threadsafe(start, job_id, job)
        finally:
            # The parent is gone, however it died. Take any grandchildren along.
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=read_jobs, daemon=True).start()
    gc.freeze()
    loop.run_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
