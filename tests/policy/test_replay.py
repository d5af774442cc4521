"""Trying a policy before it counts: watch mode and replay."""

import json
import random
from datetime import datetime, timedelta

import pytest

from harness.shared import call_page
from harness.shop import (
    ORDER,
    ORDER_FACT,
    REFUND,
    WITHIN_PAID,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    shop,
)
from reach_platform.gateway.models import Call

LARGE = {"id": "large", "actions": ["refund_order"], "when": "params.amount > 50", "then": "deny"}
SPLIT = LARGE | {
    "id": "split",
    "total": {"sum": "params.amount", "by": "params.order_id", "window": "1h"},
    "when": "total > 100",
}


def replay(reach, *rules, name="policy"):
    (path := reach.folder / f"{name}.json").write_text(json.dumps({"rules": rules}))
    return json.loads(reach.run("policy", "replay", str(path), "--since", reach.since, "--format", "json"))


def refunds(agent, *amounts, **params):
    return [agent.call("refund_order", REFUND | params | {"amount": amount}) for amount in amounts]


def changes(report):
    return [(change["was"], change["would_be"], change["rule"]) for change in report["changed"]]


def test_replay_says_that_a_watching_rule_changes_nothing(reach, target):
    reach.apply(shop(target))
    (path := reach.folder / "watching.json").write_text(json.dumps({"rules": [LARGE | {"mode": "watch"}]}))
    said = reach.attempt("policy", "replay", str(path), "--since", reach.since).stderr
    assert "Rules in watch mode change no call: large." in said


def test_a_watching_rule_records_and_changes_nothing(reach, target):
    broken = LARGE | {"id": "broken", "when": "params.note == 'x'", "mode": "watch"}
    reach.write_policy(
        LARGE | {"mode": "watch"}, broken, LARGE | {"id": "ask", "then": "approve", "mode": "watch"}
    )
    reach.apply(shop(target, direct_write()))
    [call] = refunds(reach.agent(), 60)
    assert call.http == 200

    assert "would deny (watch mode): params.amount > 50; params.amount = 60" in reach.run(
        "trace", "--request-id", call["id"]
    )
    assert reach.person("admin").read(call_page(call)).count("Watch mode") == 3


def test_replay_replaces_the_policy_of_its_name_or_stands_beside_it(reach, target):
    reach.write_policy(LARGE)
    reach.apply(shop(target, direct_write(), get_order(allow=[])))
    agent = reach.agent()
    small, middling, large = refunds(agent, 10, 40, 60)
    agent.call("get_order", ORDER)
    stricter, events = LARGE | {"id": "ask", "when": "params.amount > 20", "then": "approve"}, reach.events()
    assert replay(reach, stricter, name="new") == {
        "calls": 4,
        "undecided": 0,
        "changed": [
            {
                "id": middling["id"],
                "action": "refund_order",
                "was": "allow",
                "would_be": "approve",
                "rule": "ask",
                "needed": None,
                "would_need": "1 from group:finance",
            }
        ],
    }
    assert changes(replay(reach)) == [("deny", "allow", "large")]
    assert (reach.events(), len(target.received)) == (events, 2)
    table = reach.run("policy", "replay", str(reach.folder / "new.json"), "--since", reach.since)
    assert middling["id"] in table and small["id"] not in table and large["id"] not in table
    assert "4 calls: 1 would change, 0 undecided." in table


def test_replay_works_out_totals_and_sessions_that_no_rule_had_asked_for(reach, target):
    reach.apply(shop(target, direct_write(), get_order(labels=["untrusted"])))
    agent = reach.agent()
    refunds(agent, 60, 40, order_id="of this test")
    agent.call("get_order", ORDER)
    [last] = refunds(agent, 1, order_id="of this test")
    for rule in (SPLIT, LARGE | {"when": "'untrusted' in session.labels"}):
        assert [change["id"] for change in replay(reach, rule)["changed"]] == [last["id"]]


def test_a_call_that_lacks_a_fact_is_undecided_unless_the_rest_decides(reach, target):
    keep_accounts(target)
    reach.apply(shop(target, direct_write(), get_order()))
    refunds(agent := reach.agent(), 10, 60)
    reach.apply(shop(target, direct_write(facts={"order": ORDER_FACT}), get_order()))
    refunds(agent, 431, 1)
    report = replay(reach, WITHIN_PAID)
    assert (report["undecided"], changes(report)) == (2, [("allow", "deny", "within-paid")] * 2)
    assert (
        replay(reach, WITHIN_PAID | {"when": f"params.amount > 20 && {WITHIN_PAID['when']}"})["undecided"]
        == 1
    )


def test_other_approvers_are_a_change(reach, target):
    ask = LARGE | {"id": "ask", "then": "approve"}
    reach.write_policy(ask)
    reach.apply(shop(target, refund_order()))
    _, large = refunds(reach.agent(), 10, 60)

    def needs(*rules):
        found = replay(reach, *rules)["changed"]
        return [(one["id"], one["needed"], one["would_need"], one["rule"]) for one in found]

    one = "1 from group:finance"
    assert needs(ask) == needs() == needs(ask | {"approvers": ["group:finance"]}) == []
    assert needs(ask, ask | {"id": "two", "quorum": 2}) == [(large["id"], one, "2 from group:finance", "two")]
    assert needs(ask | {"approvers": ["user:sue"]}) == [
        (large["id"], one, f"{one} and 1 from user:sue", "ask")
    ]


def test_a_total_over_pruned_facts_is_undecided(reach, target):
    keep_accounts(target)
    reach.apply(shop(target, direct_write(facts={"order": ORDER_FACT}), get_order()))
    agent = reach.agent()
    [pruned] = refunds(agent, 1, note="pruned")
    Call.objects.filter(pk=pruned["id"]).update(facts=None, pruned=True)
    refunds(agent, 2, note="pruned"), refunds(agent, 3, note="whole")

    def undecided(total, when="total > 100000"):
        return replay(reach, LARGE | {"total": total | {"window": "1h"}, "when": when})["undecided"]

    assert undecided({"sum": "facts.order.paid", "by": "params.note"}) == 2
    assert undecided({"sum": "params.amount", "by": "facts.order.paid"}) == 3
    assert undecided({"sum": "facts.order.paid"}, "params.amount > 2 && total > 100000") == 1
    assert undecided({"sum": "params.amount"}) == 0


def test_a_replayed_session_has_what_it_saw_before_the_period(reach, target):
    reach.apply(shop(target, direct_write(), get_order(labels=["untrusted"])))
    read = (agent := reach.agent()).call("get_order", ORDER)
    Call.objects.filter(pk=read["id"]).update(
        created_at=datetime.fromisoformat(reach.since) - timedelta(seconds=1)
    )
    refunds(agent, 1)
    assert changes(replay(reach, LARGE | {"when": "'untrusted' in session.labels"})) == [
        ("allow", "deny", "large")
    ]


def test_a_faulty_draft_is_refused_with_its_line(reach, target):
    reach.apply(shop(target))
    (path := reach.folder / "draft.json").write_text(
        json.dumps({"rules": [LARGE | {"when": "params.amuont > 1"}]}, indent=1)
    )
    assert "draft.json:8" in reach.attempt("policy", "replay", str(path)).stderr


@pytest.mark.parametrize("seed", range(3))
def test_replaying_the_policy_in_force_changes_nothing(reach, target, seed):
    chance = random.Random(seed)
    keep_accounts(target)
    conditions = [
        {"when": f"params.amount > {chance.randint(60, 90)}"},
        {"when": "params.amount > (facts.order.paid - facts.order.refunded) / 5"},
        {"when": "'untrusted' in session.labels && params.amount < 15"},
        {"when": "user.name == 'sue' && params.note == 'x'"},
        {"when": f"total > {chance.randint(200, 600)}", "total": SPLIT["total"]},
    ]
    outcomes = ["deny", "approve", "confirm"]
    rules = [
        LARGE
        | condition
        | {"id": f"r{n}", "then": chance.choice(outcomes), "mode": chance.choice(["enforce"] * 4 + ["watch"])}
        for n, condition in enumerate(conditions)
    ]
    reach.write_policy(*rules)
    write = refund_order(
        facts={"order": ORDER_FACT}, auto_when="params.amount < 70", editable=["amount"], dedupe_window=0
    )
    reach.apply(shop(target, write, get_order(labels=["untrusted"])))
    agents, made = [reach.agent("sam"), reach.agent("sue")], {}
    for _ in range(30):
        agent = chance.choice(agents)
        params = (
            REFUND
            | {"amount": chance.randint(1, 400) / 4}
            | chance.choice([{}, {"note": "x"}, {"note": "y"}])
        )
        call = (
            agent.call("get_order", ORDER) if chance.random() < 0.15 else agent.call("refund_order", params)
        )
        made[call["id"]] = call["status"]
        if call.http == 202:
            reach.person("fiona").review(
                call, **chance.choice([{}, {"decision": "deny"}, {"params": {"amount": 0.25}}])
            )
    assert len(set(made.values())) > 1
    assert replay(reach, *rules) == {"calls": len(made), "undecided": 0, "changed": []}
