"""Facts: what a rule may look up, and how writes that share one take turns."""

import json
import re
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import pytest

from agent_reach import Client, DryRun
from harness.clients import Agent, together
from harness.programs import eventually, free_port
from harness.shared import call_page
from harness.shop import (
    OPEN_TO_SUPPORT,
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    WITHIN_PAID,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)

GET_CUSTOMER = {
    "name": "get_customer",
    "path": "/orders/customers/{id}",
    "parameters": schema("id", id="string"),
}
CUSTOMER = {"action": "get_customer", "params": {"id": "facts.order.customer"}}


def rule(when, then="deny", **keys):
    return {"id": "rule", "actions": ["refund_order"], "when": when, "then": then} | keys


def governed(reach, target, *rules, write=direct_write, facts=None, shop_keys=None, **keys):
    reach.write_policy(*rules)
    action = write(facts=facts or {"order": ORDER_FACT}, dedupe_window=0, **keys)
    reach.apply(shop(target, get_order(allow=[]), GET_CUSTOMER, action, **shop_keys or {}))
    return reach.agent()


def refund(agent, amount=100, **fields):
    return agent.call("refund_order", REFUND | {"amount": amount}, **fields)


def reads(target):
    return [request.path for request in target.received if request.method == "GET"]


def test_a_rule_sees_the_order_and_the_agent_does_not(reach, target):
    order = keep_accounts(target)
    order["paid"] = 4321
    agent = governed(reach, target, WITHIN_PAID)
    assert refund(agent, 4000.5).http == 200
    denied = refund(agent, 400)
    assert (denied.refusal, denied["error"]["details"]) == ((403, "policy_denied"), {"rule": "within-paid"})
    assert WITHIN_PAID["description"] in denied["error"]["message"]
    assert "4321" not in denied.text.replace(denied["id"], "").replace(denied["trace_id"], "")
    assert (len(target.writes), len(reads(target))) == (1, 2)
    assert [event["kind"] for event in reach.events_of(denied)] == ["fact.requested", "call.denied"]
    assert "facts.order.paid = 4321" in reach.run("trace", "--request-id", denied["id"])
    assert (
        "facts.order.refunded" in (page := reach.person("admin").read(call_page(denied))) and "4000.5" in page
    )
    assert "4000.5" not in reach.person("sam").read(call_page(denied))


def test_facts_chain_and_fan_out_side_by_side(reach, target):
    target.answer("GET /orders/7", 200, {"customer": 12, "friends": [1, 2.0, "3", 1]})
    together_now = threading.Barrier(4, timeout=8)

    def customer(request):
        together_now.wait()
        request.reply(200, {"tier": "gold", "points": 2})

    target.routes["GET"] = customer
    friends = {"action": "get_customer", "params": {"id": "item"}, "each": "facts.order.friends"}
    agent = governed(
        reach,
        target,
        write=refund_order,
        facts={"order": ORDER_FACT, "customer": CUSTOMER, "friends": friends},
        auto_when='facts.customer.tier == "gold" && sum(facts.friends.map(f, f.points)) == 8',
    )
    assert refund(agent).http == 200
    assert sorted(reads(target)) == ["/orders/7", *(f"/orders/customers/{n}" for n in (1, 12, 2, 3))]
    target.answer("GET /orders/7", 200, {"customer": 12, "friends": list(range(21))})
    assert refund(agent).refusal == (502, "fact_unavailable")


def test_a_fan_out_waits_for_room_in_its_probes_rate_limit(reach, target):
    facts = {"all": {"action": "get_customer", "params": {"id": "item"}, "each": "[1, 2, 3, 4, 5, 6]"}}
    agent, started = governed(reach, target, facts=facts, shop_keys={"rate_limit": "3/s"}), time.monotonic()
    assert (refund(agent).http, len(reads(target))) == (200, 6)
    assert time.monotonic() - started >= 2


@pytest.mark.parametrize("nine", [9, 9.0])
def test_whole_numbers_and_fractions_mix(reach, target, nine):
    target.answer("GET /orders/7", 200, {"n": nine, "price": 19.99})
    sums = [
        "facts.order.n + 0.5 == 9.5",
        "facts.order.n + 1 == 10",
        "facts.order.n / 2 == 4.5",
        "facts.order.n % 2 == 1",
    ]
    sums += ["params.amount - facts.order.n * 2 == 82", "round(facts.order.price - 10, 2) == 9.99"]
    assert refund(governed(reach, target, rule(f"!({' && '.join(sums)})"))).http == 200


def test_now_compares_with_a_time_in_a_fact(reach, target):
    agent = governed(reach, target, rule("now - timestamp(facts.order.paid_at) > duration('24h')"))
    for hours, status in {23: 200, 25: 403}.items():
        target.answer(
            "GET /orders/7", 200, {"paid_at": (datetime.now(UTC) - timedelta(hours=hours)).isoformat()}
        )
        assert refund(agent).http == status


def test_what_does_not_exist_is_null_and_so_is_what_depends_on_it(reach, target):
    target.answer("GET /orders/7", 404)
    absent = rule("facts.order == null && facts.customer == null", description="There is no such order.")
    denied = refund(governed(reach, target, absent, facts={"order": ORDER_FACT, "customer": CUSTOMER}))
    assert "forbids this. There is no such order." in denied["error"]["message"]
    assert reads(target) == ["/orders/7"]


def test_a_fact_that_fails_stops_the_write_and_keeps_the_key(reach, target):
    agent = governed(reach, target, WITHIN_PAID)
    target.answer("GET /orders/7", 403, {"why": "confidential"})
    refused = refund(agent, key="once")
    assert (refused.refusal, target.writes) == ((502, "fact_unavailable"), [])
    assert "confidential" not in refused.text
    keep_accounts(target)
    assert refund(agent, key="once").http == 200


def test_a_rule_that_fails_on_a_fact_denies_without_quoting_it(reach, target):
    target.answer("GET /orders/7", 200, {"state": "confidential"})
    denied = refund(governed(reach, target, rule("{'paid': false}[facts.order.state]")))
    assert (denied.refusal, "confidential" in denied.text, target.writes) == (
        (403, "policy_denied"),
        False,
        [],
    )


def test_failing_facts_open_the_breaker(reach, target):
    agent = governed(reach, target, WITHIN_PAID)
    target.answer("GET /orders/7", 500)
    causes = [refund(agent)["error"]["details"]["cause"] for _ in range(6)]
    assert causes == ["upstream_error"] * 5 + ["circuit_open"]


def test_one_read_is_the_fact_the_preview_and_the_before_snapshot(reach, target):
    keep_accounts(target)
    agent = governed(
        reach, target, WITHIN_PAID, write=refund_order, snapshot=SNAPSHOT, auto_when="params.amount < 10"
    )
    direct = refund(agent, 5)
    assert [request.method for request in target.received] == ["GET", "POST", "GET"]
    assert [side["refunded"] for side in reach.snapshots(direct)] == [0, 5]
    target.received.clear()
    reach.person("fiona").review(waiting := refund(agent))
    assert agent.wait(waiting)["status"] == "succeeded"
    assert [request.method for request in target.received] == ["GET", "GET", "POST", "GET"]


def test_facts_are_read_again_before_an_approved_call_runs(reach, target):
    order = keep_accounts(target)
    agent = governed(reach, target, WITHIN_PAID, write=refund_order)
    outdated, unreadable = refund(agent, 300), refund(agent, 1)
    order["refunded"] = 400
    reach.person("fiona").review(outdated)
    assert agent.wait(outdated)["error"]["details"] == {"rule": "within-paid"}
    target.answer("GET /orders/7", 403)
    reach.person("fiona").review(unreadable)
    assert (agent.wait(unreadable)["error"]["code"], target.writes) == ("fact_unavailable", [])


def test_approvers_see_the_rule_its_values_and_where_numbers_came_from(reach, target):
    target.answer("GET /orders/7", 200, {"paid": 777, "card": "6222-0000-1111"})
    large = rule(
        "params.amount > facts.order.paid / 10 && facts.order.card != ''",
        "approve",
        description="Over a tenth.",
    )
    reach.write_policy(large)
    reach.apply(
        shop(
            target,
            get_order(sensitive=["card"]),
            direct_write(facts={"order": ORDER_FACT}, computed=["amount"]),
        )
    )
    waiting = refund(reach.agent(), 120, utterance="Refund both mugs of order 7.")
    page = reach.person("fiona").read(f"/admin/approvals/approval/{waiting['approval']['id']}/change/")
    for said in ("Over a tenth.", "facts.order.paid", "777", "from the agent", "from the user"):
        assert said in page
    assert "6222" not in page + json.dumps(reach.events_of(waiting))
    invented = reach.agent().call("refund_order", REFUND | {"order_id": "8"}, utterance="Refund order 7.")
    assert invented["error"]["details"]["params"] == ["order_id"]


def test_a_dry_run_reads_facts_only_when_asked(reach, target):
    keep_accounts(target)
    agent = governed(reach, target, WITHIN_PAID, rule("params.amount > 9000"))
    decisions = [refund(agent, amount, dry_run=True)["decision"] for amount in (600, 9001)]
    assert (decisions, target.received) == (["depends_on_facts", "deny"], [])
    assert [refund(agent, amount, dry_run="facts")["decision"] for amount in (600, 5)] == ["deny", "allow"]
    assert (target.writes, refund(agent, dry_run="fact").http) == ([], 400)
    with Client(reach.url, agent.key) as client:
        asked = ("refund_order", {"order_id": "7", "amount": 600})
        assert client.dry_run(*asked) == DryRun("depends_on_facts", None)
        assert client.dry_run(*asked, read_facts=True).error["code"] == "policy_denied"


def test_a_database_and_a_file_serve_as_facts_of_a_read(reach, target):
    with closing(sqlite3.connect(reach.folder / "owners.db")) as database:
        database.executescript(
            "CREATE TABLE o (id TEXT, owner TEXT); INSERT INTO o VALUES ('7', 'sam'), ('8', 'sue')"
        )
    (reach.folder / "lists").mkdir(exist_ok=True)
    (reach.folder / "lists/frozen.txt").write_text("9")
    owner = {
        "name": "owner_of",
        "sql": "SELECT owner FROM o WHERE id = :id",
        "parameters": schema("id", id="string"),
    }
    crm = {"id": "crm", "type": "database", "target": "sqlite:///owners.db", "actions": [owner]}
    files = {
        "id": "lists",
        "type": "filesystem",
        "root": "lists",
        "actions": [{"name": "read_list", "operation": "read"}],
    }
    facts = {
        "owner": {"action": "owner_of", "params": {"id": "params.order_id"}},
        "frozen": {"action": "read_list", "params": {"path": "'frozen.txt'"}},
    }
    own = "!facts.owner.rows.exists(row, row.owner == user.name) || facts.frozen.text == params.order_id"
    reach.write_policy(rule(own, actions=["get_order"]))
    reach.apply(
        shop(target, get_order(facts=facts, cache_ttl="5m")), crm | OPEN_TO_SUPPORT, files | OPEN_TO_SUPPORT
    )
    agent = reach.agent()
    assert [agent.call("get_order", {"order_id": order}).http for order in "778"] == [200, 200, 403]
    (reach.folder / "lists/frozen.txt").write_text("7")
    assert agent.call("get_order", {"order_id": "7"}).http == 403  # not from the cache either


def payouts(agents, **fields):
    return together(*[partial(refund, agent, 30, **fields) for agent in agents])


def test_eight_payouts_of_30_from_100_make_three(reach, target):
    order = keep_accounts(target)
    order["paid"] = 100
    calls = payouts([governed(reach, target, WITHIN_PAID)] * 8)
    assert (Counter(call.http for call in calls), order["refunded"]) == ({200: 3, 403: 5}, 90)


def test_approved_payouts_take_turns_too(reach, target):
    order = keep_accounts(target)
    order["paid"] = 100
    agent, fiona = governed(reach, target, WITHIN_PAID, write=refund_order), reach.person("fiona")
    calls = [agent.call("refund_order", REFUND | {"amount": 30, "note": f"n{n}"}) for n in range(6)]
    together(*[partial(fiona.review, call) for call in calls])
    assert (Counter(agent.wait(call)["status"] for call in calls), order["refunded"]) == (
        {"succeeded": 3, "denied": 3},
        90,
    )


def test_transfers_in_opposite_directions_do_not_deadlock(reach, target):
    facts = {"a": ORDER_FACT, "b": {"action": "get_order", "params": {"order_id": "facts.a.other"}}}
    target.answer("GET /orders/7", 200, {"other": "8"})
    target.answer("GET /orders/8", 200, {"other": "7"})
    agent = governed(reach, target, facts=facts)
    calls = together(
        *[partial(agent.call, "refund_order", REFUND | {"order_id": order}) for order in "787878"]
    )
    assert [call.http for call in calls] == [200] * 6


def test_without_a_lock_writes_overlap(reach, target):
    both = threading.Barrier(2, timeout=8)
    target.routes["POST"] = lambda request: (both.wait(), request.reply(200, {}))
    agent = governed(reach, target, facts={"order": ORDER_FACT | {"lock": False}})
    assert [call.http for call in payouts([agent] * 2)] == [200, 200]


def test_after_an_unknown_write_the_next_needs_approval_until_it_is_resolved(reach, target):
    agent = governed(reach, target, timeout="0.3s")
    target.hang("POST")
    lost = refund(agent, 1)
    keep_accounts(target)
    assert (lost["status"], (held := refund(agent, 2))["status"]) == ("unknown", "pending_approval")
    assert f"call {lost['id']} used order too" in reach.person("admin").read(call_page(held))
    assert agent.call("refund_order", REFUND | {"order_id": "8"}).http == 200
    reach.person("admin").post(call_page(lost).replace("change", "do/resolve"), took_effect="no")
    assert refund(agent, 3).http == 200


def test_turns_hold_across_servers_and_end_with_a_crash(installation, target):
    for name, group in {"sam": "support", "fiona": "finance"}.items():
        installation.add_user(name, "--group", group)
    order, port = keep_accounts(target), free_port()
    order["paid"] = 100
    installation.write_policy(WITHIN_PAID)
    installation.write(shop(target, get_order(), direct_write(facts={"order": ORDER_FACT}, timeout="2s")))
    installation.serve()
    doomed = installation.serve(port=port)
    one = installation.agent()
    other = Agent(f"http://127.0.0.1:{port}", one.key)
    assert (Counter(call.http for call in payouts([one, other] * 4)), order["refunded"]) == (
        {200: 3, 403: 5},
        90,
    )

    target.hang("POST")
    with ThreadPoolExecutor() as threads:
        interrupted = threads.submit(refund, other, 1)
        eventually(lambda: len(target.writes) == 4)
        doomed.kill()
    assert isinstance(interrupted.exception(), httpx.TransportError)
    assert refund(one, 2)["status"] == "pending_approval"


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"a": ORDER_FACT | {"action": "refund_order"}}, "is a write"),
        ({"a": ORDER_FACT | {"action": "get_ordre"}}, "Did you mean 'get_order'"),
        (
            {
                "a": ORDER_FACT | {"params": {"order_id": "facts.b.id"}},
                "b": ORDER_FACT | {"params": {"order_id": "facts.a.id"}},
            },
            "cycle",
        ),
        ({"a": ORDER_FACT | {"params": {}}}, "needs its parameter 'order_id'"),
        ({"a": ORDER_FACT | {"params": {"order_id": "item.id"}}}, "item"),
        ({"a": ORDER_FACT | {"params": {"order_id": "params.order"}}}, "there is no params.order"),
        ({"my-fact": ORDER_FACT}, "a fact's name"),
    ],
)
def test_a_faulty_fact_is_refused_with_its_file_and_line(reach, target, facts, said):
    manifest = reach.write(shop(target, get_order(), direct_write(facts=facts)), name="faulty.yaml")
    refused = reach.attempt("apply", manifest)
    assert refused.returncode and said in refused.stderr and re.search(r"faulty\.yaml:\d+", refused.stderr)


def test_reads_that_need_each_other_and_rules_on_missing_facts_are_refused(reach, target):
    circle = [get_order(name=a, facts={"x": ORDER_FACT | {"action": b}}) for a, b in ("ab", "ba")]
    assert (
        "a → b → a" in reach.attempt("apply", reach.write(shop(target, *circle), name="faulty.yaml")).stderr
    )
    reach.write_policy(rule("facts.ordre.paid > 1"))
    manifest = reach.write(
        shop(target, get_order(), direct_write(facts={"order": ORDER_FACT})), name="faulty.yaml"
    )
    assert "there is no facts.ordre" in reach.attempt("apply", manifest).stderr


def test_a_fact_that_can_never_be_read_invites_no_retry(reach, target):
    keep_accounts(target)
    mistyped = CUSTOMER | {"params": {"id": "facts.order.custmer"}}
    refused = refund(governed(reach, target, facts={"order": ORDER_FACT, "customer": mistyped}))
    assert refused.refusal == (502, "fact_unavailable")
    assert "would fail again" in refused["error"]["message"]


def test_a_snapshot_takes_an_id_of_another_type(reach, target):
    numbered = schema("order_id", order_id="integer")
    reach.apply(shop(target, get_order(), direct_write(parameters=numbered, snapshot=SNAPSHOT)))
    assert reach.agent().call("refund_order", {"order_id": 7})["status"] == "succeeded"


def test_policy_examples_take_facts_and_a_session(reach, target):
    governed(reach, target, WITHIN_PAID, rule("'untrusted' in session.labels", "approve"))
    call, paid = (
        {"action": "refund_order", "params": REFUND},
        {"facts": {"order": {"paid": 100, "refunded": 0}}},
    )
    examples = [
        call | paid | {"expect": "allow"},
        call | {"facts": {"order": {"paid": 99.5, "refunded": 0}}, "expect": "deny"},
        call | paid | {"session": {"labels": ["untrusted"]}, "expect": "approve"},
        call | {"expect": "deny"},
    ]
    (path := reach.folder / "examples.json").write_text(json.dumps(examples))
    said = reach.attempt("policy", "test", str(path)).stdout
    assert "2. refund_order: deny: The rule within-paid forbids this" in said
    assert "3 passed, 1 failed" in said and "give facts.order in the example" in said
    assert target.received == []
