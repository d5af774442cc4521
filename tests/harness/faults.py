"""An installation that has things done to it while agents write to a counting target."""

import os
import random
import resource
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from harness.installation import descendants
from harness.programs import eventually
from harness.workload import patiently

TERMINATE_CONNECTIONS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()"""


def signal_every_process(parent, number):
    """As systemd does."""
    for pid in [parent.pid, *descendants(parent.pid)]:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def files_cannot_grow(parent):
    def limit(size):
        for pid in [parent.pid, *descendants(parent.pid)]:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(4096)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)


class FaultInjector:
    def __init__(self, site, workload, *, seed, postgres=None, redis=None, proxy=None):
        self.site, self.workload, self.postgres, self.redis, self.proxy = (
            site,
            workload,
            postgres,
            redis,
            proxy,
        )
        self.random, self.suffered = random.Random(seed), Counter()
        self.faults = [
            self.kill_server,
            self.kill_worker,
            self.kill_sandbox,
            self.fail_audit,
            self.empty_broker,
            self.stop_everything,
            self.hang_receivers,
            self.verify_log,
        ]
        if postgres:
            self.faults += [
                self.restart_database,
                self.hang_database,
                self.cut_database,
                self.end_connections,
            ]
        elif hasattr(resource, "prlimit"):
            self.faults.append(self.fill_disk)
        if redis:
            self.worker = site.spawn("worker")
            site.spawn("scheduler")
        self.server = site.serve()

    def strike(self, fault):
        self.workload.arrived.clear()
        self.workload.arrived.wait(2)  # so that a write is in flight
        time.sleep(self.random.uniform(0, 0.05))
        fault()
        self.suffered[fault.__name__] += 1

    def _kill_among(self, parents, marker):
        def victims():
            return [pid for p in parents for pid, command in descendants(p.pid).items() if marker(command)]

        os.kill(self.random.choice(eventually(victims)), signal.SIGKILL)

    def kill_server(self):
        self.server.kill()
        self.server.wait()
        self.server = self.site.serve()

    def stop_everything(self):
        """While some clients are idle, and some have stalled in mid-request."""
        with ExitStack() as stack:
            for sent in [b"", b"POST /api/v1/calls HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"] * 20:
                stack.enter_context(socket.create_connection(("127.0.0.1", self.site.port))).sendall(sent)
            stopping = [self.server, *([self.worker] if self.redis else [])]
            for process in stopping:
                signal_every_process(process, signal.SIGTERM)
            for process in stopping:
                process.wait(60)
        if self.redis:
            self.worker = self.site.spawn("worker")
        self.server = self.site.serve()

    def hang_receivers(self):
        """Of notices and of events. They stay so during the next fault."""
        self.workload.receivers_hang_until = time.monotonic() + 12

    def verify_log(self):
        """No fault, but it must pass while the log grows."""
        with ThreadPoolExecutor(1) as background:
            verifying = background.submit(self.site.run, "audit", "verify")
            while not verifying.done():
                patiently(lambda: self.workload.agent.call("get_order", {"order_id": "0"}))
                time.sleep(0.02)
        assert "OK" in verifying.result()

    def fill_disk(self):
        with files_cannot_grow(self.server):
            time.sleep(self.random.choice([0.5, 4]))

    def end_connections(self):
        for _ in range(5):
            patiently(lambda: [self.workload.sql(TERMINATE_CONNECTIONS)])
            time.sleep(0.1)
        time.sleep(1)  # for the server to settle what it did not send, before the next fault kills it

    def kill_worker(self):
        if self.redis:
            self.worker.kill()
            self.worker = self.site.spawn("worker")
        else:
            self._kill_among([self.server], lambda command: "reach-worker" in command)

    def kill_sandbox(self):
        self._kill_among(
            [self.server, *([self.worker] if self.redis else [])], lambda c: "sandbox.child" in c
        )

    def fail_audit(self):
        patiently(lambda: [self.workload.sql("ALTER TABLE audit_body RENAME TO audit_gone")])
        time.sleep(self.random.choice([0.5, 4]))  # the longer outlasts the gateway's retries
        patiently(lambda: [self.workload.sql("ALTER TABLE audit_gone RENAME TO audit_body")])

    def empty_broker(self):
        for _ in range(100):  # a message stays only for an instant
            if self.redis:
                self.redis.flush()
            for message in (self.site.folder / ".reach/queue").glob("*.json"):
                message.unlink(missing_ok=True)
            time.sleep(0.005)

    def restart_database(self):
        self.postgres.crash()
        self.postgres.start()

    def hang_database(self):
        self.proxy.flowing.clear()
        time.sleep(self.random.choice([0.5, 0.5, 9]))  # the longer outlasts a call's deadline
        self.proxy.flowing.set()

    def cut_database(self):
        self.proxy.flowing.clear()
        time.sleep(0.2)  # commits are made meanwhile, and nobody learns of them
        self.proxy.cut()
        self.proxy.flowing.set()
