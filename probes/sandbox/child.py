"""The sandbox process: runs jobs from its standard input until that closes."""

import asyncio
import inspect
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, BinaryIO

from agent_reach import Caller, ProbeError, Request, exact_json
from probes.kinds import kind_named
from probes.kinds.base import Kind
from probes.sandbox import progress
from probes.sandbox.protocol import Job, Reply, decode, encode
from probes.units import format_duration, format_size

MOST_INSTANCES = 256


class Runner:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        # Keyed by configuration and credential, so that no connection serves two identities.
        self._instances: dict[tuple[str, str], Kind] = {}

    async def answer(self, job_id: int, job: Job) -> None:
        progress.current.set(progress.Progress(write=job.write))
        self._replies.write(encode(job_id, await self._reply(job)))
        self._replies.flush()

    async def _reply(self, job: Job) -> Reply:
        try:
            async with asyncio.timeout(job.timeout):
                return Reply(result=await self._run(job))
        except ProbeError as error:
            return Reply.failure(error, traceback.format_exc() if error.__cause__ else "")
        except TimeoutError:
            what = f"The target did not finish within {format_duration(job.timeout)}."
            return Reply.failure(progress.interrupted(what, code="timeout"))
        except Exception as error:
            what = f"The probe failed with {type(error).__name__}."
            return Reply.failure(progress.interrupted(what), traceback.format_exc())

    async def _run(self, job: Job) -> Any:
        if job.operation == "revoke":
            for key in [key for key in self._instances if key[0] == job.probe]:
                await _call(self._instances.pop(key).revoke)
            return None
        probe = self._instance(job)
        if job.request is None:
            return asdict(await _call(probe.check))
        caller = job.request["caller"]
        request = replace(Request(**job.request), caller=caller and Caller(**caller))
        return _bounded(await _call(probe.invoke, request), request)

    def _instance(self, job: Job) -> Kind:
        key = (job.probe, exact_json.canonical([job.type, job.config, job.secrets]))
        probe = self._instances.pop(key, None)
        if probe is None:
            kind = kind_named(job.type)
            probe = kind(job.probe, kind.Config.restore(job.config, job.secrets))
        self._instances[key] = probe  # most recently used last
        if len(self._instances) > MOST_INSTANCES:
            del self._instances[next(iter(self._instances))]
        return probe


async def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    return await asyncio.to_thread(method, *arguments)


def _bounded(result: Any, request: Request) -> Any:
    if len(exact_json.dumps(result).encode()) > request.max_result_size:
        message = f"The answer is larger than {format_size(request.max_result_size)}. Ask for less."
        raise ProbeError(message, code="result_too_large", details={"completed": True})
    return result


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off the standard descriptors, so that a stray print cannot corrupt them."""
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return jobs, replies


def main(memory: int) -> None:
    kind_named("http")  # loaded ahead of the first call
    jobs, replies = _take_pipes()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold secrets
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    runner, loop = Runner(replies), asyncio.new_event_loop()

    def read_jobs() -> None:
        try:
            for line in jobs:
                job_id, fields = decode(line)
                asyncio.run_coroutine_threadsafe(runner.answer(job_id, Job(**fields)), loop)
        finally:
            # The parent is gone, however it died. Take any grandchildren along.
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=read_jobs, daemon=True).start()
    loop.run_forever()


if __name__ == "__main__":
    main(memory=int(sys.argv[1]))
