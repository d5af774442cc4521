"""Agents that ask for plans of three writes, and a target that knows which of those writes stand."""

import time
from collections import Counter

from harness.onboarding import step
from harness.shop import direct_write, refund_order, shop
from harness.workload import Workload, patiently

# By a plan's number. `last` needs approval and cannot be undone. The target refuses a write of the amount 400.
SHAPES = [
    [("first", 1), ("first", 1), ("last", 1)],  # succeeds
    [("first", 1), ("first", 1), ("last", 400)],  # is put back
    [("first", 1), ("last", 1), ("first", 400)],  # stops
    [("first", 1), ("first", 1), ("first", 1)],  # needs nobody
]


class PlanWorkload(Workload):
    def __init__(self, site, target, sql):
        super().__init__(site, target, sql)
        self.received, self.applied, self.plans = Counter(), set(), {}
        site.add_user("root", "--admin")
        same = {name: f"params.{name}" for name in ("order_id", "amount")}
        undo = {"action": "back", "params": same | {"note": "'-' + params.note"}}
        actions = direct_write(name="first", undo=undo), direct_write(name="back"), refund_order(name="last")
        site.write_policy(suspend_after=10_000)
        site.write(shop(target, *actions, timeout="3s"))

    def begin(self):
        self.agent, self.fiona, self.root = (
            self.site.agent(),
            self.site.person("fiona"),
            self.site.person("root"),
        )
        self.sam = self.site.person("sam")

    def _count(self, request):
        note, is_refused = request.seen.json["note"], request.seen.json["amount"] == 400
        self.received[note] += 1
        self.applied.update([] if is_refused else [note])
        self.arrived.set()
        time.sleep(0.05)
        request.reply(400 if is_refused else 200, {})

    def standing(self, number):
        notes = (f"{number}.{position}" for position in range(3))
        return [note for note in notes if note in self.applied and f"-{note}" not in self.applied]

    def _resolve(self, plan):
        """As a person would, by looking at the target."""
        for call in self.agent.get("/calls", status="unknown", limit=200).get("calls", ()):
            if call["plan"] == plan["id"]:
                took_effect = "yes" if call["params"]["note"] in self.applied else "no"
                self.root.post(f"/admin/gateway/call/{call['id']}/do/resolve/", took_effect=took_effect)

    def _see_through(self, plan):
        plan = self.agent.get(f"/plans/{plan['id']}", wait=1)
        if plan.get("status") == "pending_approval":
            for person in (self.fiona, self.sam):  # sam confirms an undo that no decision covered
                person.review(plan)
        elif plan.get("status") == "paused":
            self._resolve(plan)
        return plan.get("status") not in (None, "pending_approval", "running", "paused") and plan

    def ask(self, number):
        steps = [
            step(
                f"{number}-{position}",
                action,
                {"order_id": "1", "amount": amount, "note": f"{number}.{position}"},
            )
            for position, (action, amount) in enumerate(SHAPES[number % len(SHAPES)])
        ]
        plan = patiently(lambda: "id" in (answer := self.agent.plan(*steps, key=str(number))) and answer)
        self.plans[number] = patiently(lambda: self._see_through(plan))
