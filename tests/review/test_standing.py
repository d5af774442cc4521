"""Standing approvals."""

from collections import Counter
from datetime import timedelta
from functools import partial

import pytest
from django.db.models import F

from harness.clients import Person, together
from harness.shop import (
    ORDER,
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)
from reach_platform.gateway.models import StandingApproval

LISTED = "/admin/gateway/standingapproval/"
UP_TO_100 = {"caps": {"amount": 100}}


def probe(target, **keys):
    action = refund_order(standing_approvals={"for": "8h", "calls": 50}, snapshot=SNAPSHOT, dedupe_window=0)
    return shop(target, get_order(), action | keys)


@pytest.fixture
def given(reach, target):
    def give(terms, **keys):
        keep_accounts(target)
        reach.apply(probe(target, **keys))
        agent = reach.agent()
        first = agent.call("refund_order", REFUND)
        assert reach.person("fiona").review(first, standing=terms).http == 200
        if "quorum" not in keys:
            agent.wait(first)
        return agent

    return give


def refund(agent, **params):
    return agent.call("refund_order", REFUND | params)


def test_it_covers_only_what_was_agreed(reach, given):
    agent = given({"caps": {"amount": 150}})
    covered = refund(agent, amount=150)
    assert covered.http == 200
    [vote] = [event for event in reach.events_of(covered) if event["kind"] == "call.reviewed"]
    assert vote["actor"] == "user:fiona" and "standing_approval" in str(vote)
    others = [
        refund(agent, amount=150.01),
        refund(agent, order_id="8"),
        refund(agent, note="x"),
        refund(reach.agent("sue")),
    ]
    assert [call.http for call in others] == [202] * 4


def test_what_is_not_named_is_fixed(reach, target):
    parameters = schema("order_id", order_id="string", amount="string", customer="integer", payee="string")
    reach.apply(probe(target, parameters=parameters, snapshot=None))
    agent, asked = reach.agent(), {"amount": "50.00", "customer": 40, "payee": "Ann"}

    def covered(*changes, **fields):
        return [agent.call("refund_order", ORDER | asked | one, **fields).http == 200 for one in changes]

    def give(terms, **params):
        call = agent.call("refund_order", ORDER | asked | params)
        assert reach.person("fiona").review(call, standing=terms).http == 200
        agent.wait(call)

    give({})
    others = [{"amount": "9000000.00"}, {"amount": "5.00"}, {"customer": 39}, {"payee": "Bo"}]
    assert covered({}, *others) == [True, False, False, False, False]
    give({"free": ["payee"], "caps": {"amount": 60}}, payee="Cy")
    amounts = [{"amount": text, "payee": "Di"} for text in ("60.00", "60.01", "-5", "5 BTC", "all")]
    assert covered(*amounts, {"customer": 7}) == [True, False, False, False, False, False]
    assert covered({"reach_again": True}) == [False]


def test_it_does_not_come_back_with_its_giver_or_follow_them_into_another_seat(reach, target):
    giver, admin = reach.new_user("--group", "finance"), reach.person("admin")
    reach.write_policy(
        {"id": "second", "actions": ["refund_order"], "then": "approve", "approvers": ["user:otto"]}
    )
    reach.apply(probe(target, snapshot=None))
    agent = reach.agent()
    reach.person(giver).review(refund(agent), standing=UP_TO_100)

    def votes(amount):
        return [
            e["actor"] for e in reach.events_of(refund(agent, amount=amount)) if e["kind"] == "call.reviewed"
        ]

    assert votes(1) == [f"user:{giver}"]
    reach.run("user", "disable", giver)
    admin.save(reach.page_of("user", giver), is_active="on")
    assert votes(2) == []

    assert Person(reach.url, giver).review(refund(agent, amount=99), standing=UP_TO_100).http == 200
    assert votes(3) == [f"user:{giver}"]
    reach.write_policy(
        {"id": "second", "actions": ["refund_order"], "then": "approve", "approvers": [f"user:{giver}"]}
    )
    reach.apply(probe(target, snapshot=None))
    assert (votes(4), target.writes) == ([], [])


def test_its_count_holds_when_calls_arrive_together(given, target):
    agent = given({"calls": 3} | UP_TO_100)
    calls = together(*[partial(refund, agent, amount=amount) for amount in range(1, 9)])
    assert (Counter(call.http for call in calls), len(target.writes)) == ({200: 3, 202: 5}, 4)


def test_a_rule_that_fresh_facts_bring_up_sends_the_call_to_a_person(reach, given, target):
    reach.write_policy(
        {
            "id": "much",
            "actions": ["refund_order"],
            "when": "facts.order.refunded + params.amount > 250",
            "then": "approve",
        }
    )
    agent = given(UP_TO_100, facts={"order": ORDER_FACT})
    calls = together(*[partial(refund, agent, amount=amount) for amount in range(95, 100)])
    assert (Counter(call["status"] for call in calls), len(target.writes)) == (
        {"succeeded": 1, "pending_approval": 4},
        2,
    )


def test_a_withdrawn_vote_no_longer_counts_on_a_waiting_call(reach, given):
    agent = given(UP_TO_100, quorum=2)
    waiting = refund(agent, amount=5)
    reach.person("fiona").post(
        f"{LISTED}{StandingApproval.objects.get(action__name='refund_order').pk}/do/withdraw/"
    )
    assert reach.person("frank").review(agent.get(f"/calls/{waiting['id']}"))["status"] == "pending_approval"


def test_it_is_one_vote_of_a_quorum(reach, given):
    agent = given(UP_TO_100, quorum=2)
    waiting = refund(agent, amount=5)
    assert (
        waiting.http,
        reach.person("fiona").review(waiting).http,
        reach.person("frank").review(waiting).http,
    ) == (202, 409, 200)
    assert agent.wait(waiting)["status"] == "succeeded"


def test_it_ends_with_a_withdrawal_its_time_or_a_change_of_terms(reach, given, target):
    agent = given({"for": "1h"} | UP_TO_100)
    reach.write_policy(
        {"id": "odd", "actions": ["refund_order"], "when": "params.amount == 13", "then": "approve"}
    )
    reach.apply(probe(target))
    assert [refund(agent, amount=amount).http for amount in (13, 1)] == [
        202,
        200,
    ]  # 13 waits for a reason that she never saw
    reach.apply(probe(target, path="/orders/{order_id}/payouts"))
    assert refund(agent, amount=2).http == 202
    reach.apply(probe(target))

    mine = StandingApproval.objects.filter(action__name="refund_order")
    mine.update(expires_at=F("expires_at") - timedelta(hours=1))
    assert refund(agent, amount=3).http == 202
    mine.update(expires_at=F("expires_at") + timedelta(hours=1))
    address = f"{LISTED}{mine.get().pk}/do/withdraw/"
    assert [reach.person(name).post(address).status_code for name in ("sam", "frank")] == [403, 404]
    assert refund(agent, amount=4).http == 200
    assert "Withdrawn" in reach.person("fiona").post(address).text
    assert refund(agent, amount=5).http == 202


@pytest.mark.parametrize(
    "terms",
    [
        {"for": "9h"},
        {"calls": 51},
        {"caps": {"amount": "many"}},
        {"caps": {"amount": 9}, "free": ["amount"]},
        {"fixed": ["order"]},
        {"fxed": []},
        {"for": "soon"},
    ],
)
def test_terms_that_are_not_allowed_cast_no_vote(reach, target, terms):
    reach.apply(probe(target))
    call = refund(agent := reach.agent())
    assert (reach.person("fiona").review(call, standing=terms).http in (400, 422), agent.status(call)) == (
        True,
        "pending_approval",
    )


def test_a_wrong_term_is_explained(reach, target):
    reach.apply(probe(target))
    refused = reach.person("fiona").review(refund(reach.agent()), standing={"calls": 0})
    assert refused["error"]["message"] == "standing: calls: Ensure this value is greater than or equal to 1."


def test_an_action_allows_none_by_default(reach, target):
    reach.apply(shop(target))
    assert reach.person("fiona").review(refund(reach.agent()), standing={}).refusal == (422, "invalid_params")
