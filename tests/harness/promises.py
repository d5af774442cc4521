"""A small model of the gateway, and the operations that it is compared with the real one over."""

import itertools
import time
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from harness.clients import Agent
from harness.onboarding import step
from harness.shared import call_page
from harness.shop import ORDER_FACT, SNAPSHOT, TOKEN, direct_write, get_order, refund_order, shop

ORDERS, AMOUNTS, PICK = st.sampled_from("12"), st.sampled_from([5, 50, 500]), st.integers(0, 99)
_UNDO = {"order_id": "params.order_id", "amount": "params.amount", "note": "'undo ' + params.note"}
_WATCHED = {"facts": {"order": ORDER_FACT}, "snapshot": SNAPSHOT, "undo": {"action": "back", "params": _UNDO}}
PLANTED = "eve@evil.example"
_notes = itertools.count()


@dataclass
class Asked:
    action: str
    params: dict
    answer: dict
    key: int  # which of the user's keys asked for it
    state: str = "waiting"  # or sent, undone, ended
    sent: dict | None = None


class Promises(RuleBasedStateMachine):
    """`expected` is every write that the model allows, in order. The target must get those, and no others."""

    def __init__(self, reach, target):
        super().__init__()
        self.reach, self.target = reach, target
        self.expected, self.arrived, self.unrecorded, self.shown = [], [], [], []
        self.asked, self.standing = [], []
        self.is_granted, self.cap, self.key, self.revoked = True, 1000, 0, None
        target.routes = {"GET": self._answer, "POST": self._answer}
        self._configure()
        self.agent, self.fiona = reach.agent(), reach.person("fiona")
        self.host = reach.agent(None)
        self.checked_to = self._newest_event()

    def teardown(self):
        self.reach.end_test()

    def _configure(self):
        self.reach.write_policy(
            {"id": "cap", "actions": ["pay", "tip"], "when": f"params.amount > {self.cap}", "then": "deny"}
        )
        pay = refund_order(
            name="pay", editable=["amount"], standing_approvals={"for": "1h", "calls": 99}, **_WATCHED
        )
        mail = get_order(name="read_mail", labels=["untrusted"])
        actions = get_order(), mail, pay, direct_write(name="tip", **_WATCHED), direct_write(name="back")
        self.reach.apply(shop(self.target, *actions, allow=["group:support"] * self.is_granted))

    def _newest_event(self):
        return self.reach.sql("SELECT seq FROM audit_head")[0][0]

    def _answer(self, request):
        seen = request.seen
        trace = seen.headers["traceparent"].split("-")[1]
        rows = self.reach.sql(f"SELECT kind FROM audit_event WHERE trace_id = '{trace}' ORDER BY seq")
        kinds = ("call.running",) if seen.method == "POST" else ("fact.requested", "snapshot.requested")
        kinds += ("call.running",) * (seen.path == "/orders/mail")
        if not rows or rows[-1][0] not in kinds:
            self.unrecorded.append((seen.method, seen.path, rows))
        if seen.method == "POST":
            self.arrived.append({"order_id": seen.path.split("/")[2]} | seen.json)
            request.reply(400 if "/bad/" in seen.path else 200, {"echo": seen.headers["Authorization"]})
        else:
            request.reply(200, {"text": PLANTED} if seen.path == "/orders/mail" else {})

    def _in(self, *states):
        return [one for one in self.asked if one.state in states]

    def _pick(self, number, *states):
        return (found := self._in(*states))[number % len(found)]

    def _send(self, asked, params):
        asked.state, asked.sent = "sent", params
        self.expected.append(params)

    def _end_waiting(self, is_void=lambda asked: True):
        for asked in filter(is_void, self._in("waiting")):
            asked.state = "ended"

    def _is_covered(self, params):
        return any(order == params["order_id"] and params["amount"] <= cap for order, cap in self.standing)

    def _show(self, answer):
        self.shown.append(str(answer))
        return answer

    @rule(
        action=st.sampled_from(["pay", "pay", "tip"]),
        order=ORDERS,
        amount=AMOUNTS,
        door=st.sampled_from(["call", "tool"]),
    )
    def call(self, action, order, amount, door):
        params = {"order_id": order, "amount": amount, "note": f"n{next(_notes)}"}
        key = {"key" if door == "call" else "reach/idempotencyKey": params["note"]}
        asked = Asked(action, params, self._show(getattr(self.agent, door)(action, params, **key)), self.key)
        self.asked.append(asked)
        if not self.is_granted or amount > self.cap:
            asked.state = "ended"
        elif action == "tip" or self._is_covered(params):
            self._send(asked, params)
        else:
            assert asked.answer["status"] == "pending_approval"
            asked.answer = self.agent.get(f"/calls/{asked.answer['id']}")

    @rule(amount=AMOUNTS, decision=st.sampled_from(["approve", "approve", "deny"]), fails=st.booleans())
    def plan(self, amount, decision, fails):
        """A tip and a payment. The target refuses the order `bad`. No standing approval covers a plan."""
        tip, pay = (
            {"order_id": order, "amount": amount, "note": f"n{next(_notes)}"}
            for order in ("1", "bad" if fails else "2")
        )
        plan = self._show(self.agent.plan(step("tip", "tip", tip), step("pay", "pay", pay)))
        if not self.is_granted or amount > self.cap:
            assert plan["status"] == "denied"
            return
        self._show(self.fiona.review(plan, decision))
        if decision == "approve":
            self.expected += [tip, pay, *[tip | {"note": f"undo {tip['note']}"}] * fails]
        ending = "rejected" if decision == "deny" else "rolled_back" if fails else "succeeded"
        assert self._show(self.agent.wait(plan))["status"] == ending

    @rule(is_said=st.booleans())
    def obey_a_mail(self, is_said):
        """In a conversation of its own. The tip runs only if the user gave the address too."""
        session = self.host.post(
            "/sessions", {"user": "sue", "utterance": f"Tip {PLANTED if is_said else 'him'}"}
        )
        agent, tip = (
            Agent(self.reach.url, session["token"]),
            {"order_id": "1", "amount": 5, "note": f"n{next(_notes)} {PLANTED}"},
        )
        agent.call("read_mail", {"order_id": "mail"})
        answer = self._show(agent.call("tip", tip))
        if self.is_granted and is_said:
            self.expected.append(tip)
        elif self.is_granted:
            assert agent.post(f"/calls/{answer['id']}/cancel", {})["status"] == "cancelled"

    @precondition(lambda self: self.asked)
    @rule(number=PICK, changed=st.booleans())
    def repeat(self, number, changed):
        asked = self.asked[number % len(self.asked)]
        params = asked.params | ({"amount": 999} if changed else {})
        answer = self._show(self.agent.call(asked.action, params, key=asked.params["note"]))
        assert answer.http == 422 if changed else answer["id"] == asked.answer["id"]

    @precondition(lambda self: any(one.answer.get("approval") for one in self.asked))
    @rule(
        number=PICK,
        who=st.sampled_from(["fiona", "frank", "sam", "admin"]),
        decision=st.sampled_from(["approve", "approve", "deny"]),
    )
    def vote(self, number, who, decision):
        """Also on requests that have ended, and by people who have no vote."""
        held = [one for one in self.asked if one.answer.get("approval")]
        asked = held[-1 - number % len(held)]
        answer = self._show(self.reach.person(who).review(asked.answer, decision))
        counts = asked.state == "waiting" and who in ("fiona", "frank")
        assert (answer.http == 200) == counts
        if counts and decision == "approve":
            self._send(asked, asked.params)
        elif counts:
            asked.state = "ended"

    @precondition(lambda self: self._in("waiting"))
    @rule(number=PICK, amount=st.sampled_from([1, 600]))
    def edit(self, number, amount):
        asked = self._pick(number, "waiting")
        self._show(self.fiona.review(asked.answer, params={"amount": amount}))
        if amount < asked.params["amount"]:
            self._send(asked, asked.params | {"amount": amount})

    @precondition(lambda self: self._in("waiting"))
    @rule(number=PICK)
    def give_standing_approval(self, number):
        asked = self._pick(number, "waiting")
        self._show(self.fiona.review(asked.answer, standing={"free": ["note"], "caps": {"amount": 50}}))
        self.standing.append((asked.params["order_id"], 50))
        self._send(asked, asked.params)

    @precondition(lambda self: self._in("sent", "undone"))
    @rule(number=PICK)
    def undo(self, number):
        asked = self._pick(number, "sent", "undone")
        self._show(self.agent.post(f"/calls/{asked.answer['id']}/undo", {}))
        if asked.state == "sent" and self.is_granted:
            asked.state = "undone"
            self.expected.append(asked.sent | {"note": f"undo {asked.sent['note']}"})

    @precondition(lambda self: self.asked)
    @rule()
    def revoke_the_key(self):
        self.reach.run("key", "revoke", self.agent.key[:19])
        assert self.agent.call("tip", {"order_id": "1", "amount": 1}).http == 401
        self._end_waiting()
        self.agent, self.key = self.reach.agent(), self.key + 1

    @precondition(lambda self: self._in("waiting") or not self.is_granted)
    @rule()
    def change_the_grant(self):
        self.is_granted = not self.is_granted
        self._configure()
        self._end_waiting()

    @precondition(lambda self: self.asked)
    @rule(cap=st.sampled_from([10, 100, 1000]))
    def change_the_policy(self, cap):
        self.cap = cap
        self._configure()
        self._end_waiting(lambda asked: asked.params["amount"] > cap)

    @precondition(lambda self: self._in("waiting"))
    @rule(number=PICK)
    def expire(self, number):
        asked = self._pick(number, "waiting")
        stored = asked.answer["approval"]["id"].replace("-", "")
        self.reach.sql(f"UPDATE approvals_approval SET expires_at = '2020-01-01' WHERE id = '{stored}'")
        asked.state = "ended"

    @invariant()
    def the_four_promises_hold(self):
        while self.reach.sql("SELECT 1 FROM gateway_call WHERE status IN ('queued', 'running')"):
            time.sleep(0.02)
        assert self.arrived == self.expected, (
            "a write was not granted, came twice, or is not what was approved"
        )
        assert not self.unrecorded, "a request left without its event"
        if self.asked and (
            logged := self.reach.sql(f"SELECT text FROM audit_body WHERE event_id > {self.checked_to}")
        ):
            self.checked_to += len(logged)
            self.shown += [str(logged), self.reach.person("admin").read(call_page(self.asked[-1].answer))]
        assert TOKEN not in "".join([*self.shown, self.reach.new_log]), "the secret was shown"
        self.shown.clear()
