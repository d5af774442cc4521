"""Agents that write in every way there is, and a target that notes what the log held when each write arrived."""

import base64
import contextlib
import sqlite3
import threading
import time
from collections import Counter, defaultdict

import httpx
import psycopg

from agent_reach import verify_event
from harness.programs import eventually
from harness.shop import ORDER_FACT, SNAPSHOT, WITHIN_PAID, direct_write, get_order, refund_order, shop

OUTAGES = (httpx.TransportError, ValueError, psycopg.Error, sqlite3.Error)
PLAN = (
    "direct",
    "approve",
    "fact",
    "fact",
    "fact",
    "standing",
    "undo",
    "direct",
    "approve",
    "deny",
    "direct",
    "total",
    "total",
    "total",
)
PAID = 2  # of each order, so one of its three refunds must be stopped
SPLIT = {
    "id": "split",
    "actions": ["total"],
    "when": f"total > {PAID} || facts.order.paid < 0",
    "then": "deny",
}
SPLIT["total"] = {"sum": "params.amount", "by": "params.order_id", "window": "24h"}
SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def patiently(attempt):
    """Tries until it returns something, as a client would through an outage."""

    def tried():
        with contextlib.suppress(*OUTAGES):
            return attempt()

    return eventually(tried, timeout=180)


def plan(number):
    return PLAN[number % len(PLAN)]


class Workload:
    def __init__(self, site, target, sql):
        self.site, self.sql = site, sql
        self.arrivals, self.approved, self.refunded = [], set(), Counter()
        self.calls, self.unfinished, self.told = {}, set(), defaultdict(list)
        self.arrived, self.receivers_hang_until = threading.Event(), 0
        target.routes["POST /notices"] = self._answer_when_free
        target.routes |= {"POST": self._count, "GET": self._read_order, "POST /events": self._hear}
        site.add_user("sam", "--group", "support")
        site.add_user("fiona", "--group", "finance")
        site.write_policy(WITHIN_PAID | {"actions": ["fact"]}, SPLIT, suspend_after=10_000)
        same = {name: f"params.{name}" for name in ("order_id", "amount")}
        actions = [
            get_order(),
            direct_write(name="direct"),
            direct_write(name="fact", facts={"order": ORDER_FACT}),
            direct_write(name="total", facts={"order": ORDER_FACT}, snapshot=SNAPSHOT),
            direct_write(
                name="undo", undo={"action": "direct", "params": same | {"note": "'-' + params.note"}}
            ),
            refund_order(name="standing", standing_approvals={"for": "8h", "calls": 100_000}),
            *(refund_order(name=name, notify_via="chat") for name in ("approve", "deny")),
        ]
        chat = {"id": "chat", "type": "message", "channel": "webhook", "webhook_url": f"{target.url}/notices"}
        site.write(
            shop(target, *actions, timeout="3s"),
            chat,
            events={"url": f"{target.url}/events", "secret": SECRET},
        )

    def begin(self):
        self.agent, self.fiona = self.site.agent(), self.site.person("fiona")
        self.sam = self.site.person("sam")
        self.approved.add(5)
        assert self.fiona.review(self._ask(5), standing={"free": ["order_id", "note"]}).http == 200

    def _read_order(self, request):
        request.reply(200, {"paid": PAID, "refunded": self.refunded[request.seen.path]})

    def _hear(self, request):
        call = verify_event(request.seen.body, request.seen.headers, SECRET).call
        self.told[call.id].append(call.status)
        self._answer_when_free(request)

    def _answer_when_free(self, request):
        time.sleep(max(self.receivers_hang_until - time.monotonic(), 0))
        request.reply(200)

    def _count(self, request):
        """An undo has the negative of its write's number."""
        number, call_id = int(request.seen.json["note"]), request.headers["Idempotency-Key"].strip('"')
        self.refunded[request.seen.path.removesuffix("/refunds")] += plan(abs(number)) == "fact"
        arrival = {"number": number, "approved": number in self.approved}
        self.arrivals.append(arrival)
        known = f"SELECT kind FROM audit_event WHERE call_id = '{call_id}'"
        arrival["events"] = {kind for (kind,) in patiently(lambda: [self.sql(known)])[0]}
        self.arrived.set()
        time.sleep(number % 5 * 0.05)
        request.reply(200, {"number": number})

    def _keep(self, number, ask):
        call = self.calls[number] = patiently(lambda: "id" in (answer := ask()) and answer)
        if call.http == 202:
            self.unfinished.add(call["id"])
        return call

    def _ask(self, number):
        order = f"{number // len(PLAN)}{'t' if plan(number) == 'total' else ''}"
        params = {"order_id": order, "amount": 1, "note": str(number)}
        return self._keep(number, lambda: self.agent.call(plan(number), params, key=str(number)))

    def write(self, number):
        call, way = self._ask(number), plan(number)
        # Besides those planned: a refund after an unknown one, and a call whose standing vote a crash prevented.
        if call["status"] == "pending_approval":
            decision = "approve" if way in ("approve", "standing") else "deny"
            self.approved.update([number] if decision == "approve" else [])
            patiently(lambda: self.fiona.review(call, decision).http in (200, 409))
        if way == "undo" and call["status"] == "succeeded" and call["undoable"]:
            undo = self._keep(-number, lambda: self.agent.post(f"/calls/{call['id']}/undo", {}))
            if undo["status"] == "pending_approval":  # it has no snapshot, so its user must confirm
                self.approved.add(-number)
                patiently(lambda: self.sam.review(undo).http in (200, 409))
