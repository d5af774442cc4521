"""An installation that has things done to it while agents write to a counting target."""

import os
import random
import signal
import time
from collections import Counter

from harness.installation import descendants
from harness.programs import eventually
from harness.workload import patiently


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
        ]
        self.faults += [self.restart_database, self.hang_database, self.cut_database] if postgres else []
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
