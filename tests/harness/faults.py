"""An installation that has things done to it while agents write to a counting target."""

import contextlib
import os
import random
import signal
import sqlite3
import threading
import time
from collections import Counter

import httpx
import psycopg

from harness.installation import descendants
from harness.programs import eventually
from harness.shop import direct_write, refund_order, shop

OUTAGES = (httpx.TransportError, ValueError, psycopg.Error, sqlite3.Error)


def patiently(attempt):
    """Tries until it returns something, as a client would through an outage."""

    def tried():
        with contextlib.suppress(*OUTAGES):
            return attempt()

    return eventually(tried, timeout=120)


class FaultInjector:
    def __init__(self, site, target, *, seed, postgres=None, redis=None):
        self.site, self.postgres, self.redis = site, postgres, redis
        self.random, self.suffered = random.Random(seed), Counter()
        self.arrivals, self.approved, self.accepted = [], set(), {}
        self._arrived = threading.Event()
        self.faults = [
            self.kill_server,
            self.kill_worker,
            self.kill_sandbox,
            self.fail_audit,
            self.empty_broker,
        ]
        self.faults += [self.restart_database] if postgres else []
        target.routes["POST"] = self._count
        site.add_user("sam", "--group", "support")
        site.add_user("fiona", "--group", "finance")
        site.write_policy(suspend_after=10_000)
        site.write(shop(target, direct_write(name="direct"), refund_order(name="held"), timeout="3s"))
        if redis:
            self.worker = site.spawn("worker")
            site.spawn("scheduler")
        self.server = site.serve()
        self.agent, self.fiona = site.agent(), site.person("fiona")

    def _count(self, request):
        """Notes what the log held when the write arrived."""
        number, trace = request.seen.json["amount"], request.headers["traceparent"].split("-")[1]
        arrival = {"number": number, "approved": number in self.approved}
        self.arrivals.append(arrival)
        known = f"SELECT kind FROM audit_event WHERE trace_id = '{trace}'"
        arrival["events"] = {kind for (kind,) in patiently(lambda: [self.site.sql(known)])[0]}
        self._arrived.set()
        time.sleep(number % 5 * 0.05)
        request.reply(200, {"number": number})

    @staticmethod
    def plan(number):
        return ("direct", "approve", "direct", "approve", "direct", "approve", "deny")[number % 7]

    def write(self, number):
        action, params = (
            "direct" if self.plan(number) == "direct" else "held",
            {"order_id": "7", "amount": number},
        )

        def ask():
            answer = self.agent.call(action, params, key=str(number))
            return "id" in answer and answer

        call = self.accepted[number] = patiently(ask)
        if action == "held":
            self.approved.update([number] if self.plan(number) == "approve" else [])
            patiently(lambda: self.fiona.review(call, self.plan(number)).http in (200, 409))

    def strike(self, fault):
        self._arrived.clear()
        self._arrived.wait(2)  # so that a write is in flight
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
            self._kill_among([self.server], lambda command: command.endswith(" worker"))

    def kill_sandbox(self):
        self._kill_among(
            [self.server, *([self.worker] if self.redis else [])], lambda c: "sandbox.child" in c
        )

    def fail_audit(self):
        patiently(lambda: [self.site.sql("ALTER TABLE audit_body RENAME TO audit_gone")])
        time.sleep(self.random.choice([0.5, 4]))  # the longer outlasts the gateway's retries
        patiently(lambda: [self.site.sql("ALTER TABLE audit_gone RENAME TO audit_body")])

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
