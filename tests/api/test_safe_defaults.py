"""What the cache, repeats, turns and undo do when nobody has tuned them."""

import json
from functools import partial

import pytest

from agent_reach import Client
from harness.clients import together
from harness.shop import ORDER, ORDER_FACT, REFUND, direct_write, get_order, refund_order, schema, shop

SPELLINGS = ["7", "07", "007", " 7", "7 ", "７", "0007", "7.0"]


def test_a_read_is_cached_only_where_that_is_set_and_the_model_is_told(reach, target):
    probe = shop(target, get_order(), get_order(name="kept", cache_ttl="1h"))
    del probe["cache_ttl"]
    reach.apply(probe)
    agent = reach.agent()
    assert [agent.call("get_order", ORDER)["cached"] for _ in range(2)] == [False, False]
    assert agent.call("kept", ORDER)["cache_age"] is None
    asked = {"id": "1", "function": {"name": "kept", "arguments": json.dumps(ORDER)}}
    with Client(reach.url, agent.key) as client:
        told = json.loads(client.run_tool_call(asked)["content"])
        offered = {
            tool["function"]["name"]: tool["function"]["parameters"] for tool in client.tools("openai")
        }
    for answer in (agent.call("kept", ORDER), agent.tool("kept", ORDER), told):
        assert answer["cached"]
        assert f"from the cache, and is {answer['cache_age']} seconds old" in answer["message"]
    assert ["reach_fresh" in offered[name]["properties"] for name in ("get_order", "kept")] == [False, True]
    assert "cached" not in agent.tool("kept", ORDER | {"reach_fresh": True})
    assert len(target.received) == 4


@pytest.mark.parametrize("door", ["call", "tool"])
def test_a_repeated_payment_says_so_and_a_second_one_needs_the_user(reach, target, door):
    reach.apply(shop(target, refund_order(auto_when="true")))
    agent = reach.agent()
    pay = partial(getattr(agent, door), "refund_order")
    first, second = pay(REFUND), pay(REFUND)
    assert second["repeated"] and not (first.get("repeated") or first.get("message"))
    assert second["message"].startswith("Already done")
    assert "reach_again" in agent.rpc("tools/list").json()["result"]["tools"][0]["inputSchema"]["properties"]
    again = pay(REFUND | {"reach_again": True})
    assert (again["status"], agent.get(f"/calls/{again['id']}")["params"], len(target.writes)) == (
        "pending_approval",
        REFUND,
        1,
    )
    assert pay(REFUND | {"reach_again": True})["id"] == again["id"]
    assert [reach.person(name).review(again).http for name in ("fiona", "sam")] == [403, 200]
    assert (agent.wait(again)["status"], len(target.writes)) == ("succeeded", 2)


def test_writes_take_turns_however_the_record_is_spelt(reach, target):
    account = {"paid": 100, "refunded": 0}

    def refund(request):
        account["refunded"] += request.seen.json["amount"]
        request.reply(201, {})

    target.routes |= {"GET": lambda request: request.reply(200, account), "POST": refund}
    reach.write_policy(
        {
            "id": "left",
            "actions": "refund_order",
            "when": "params.amount > facts.order.paid - facts.order.refunded",
            "then": "deny",
        }
    )
    reach.apply(shop(target, get_order(), direct_write(facts={"order": ORDER_FACT})))
    agent = reach.agent()
    answers = together(
        *(partial(agent.call, "refund_order", {"order_id": one, "amount": 30}) for one in SPELLINGS)
    )
    assert (sorted(answer.http for answer in answers), account["refunded"]) == ([200] * 3 + [403] * 5, 90)
    assert len({request.path for request in target.writes}) == 3


@pytest.mark.parametrize("spellings", [[3, "3", "03", 3.0], ["ab-1", "AB-1", " Ab-1 ", "ａｂ-１"]])
def test_a_total_has_one_group_however_it_is_spelt(reach, target, spellings):
    total = {"sum": "params.amount", "by": "params.payee", "window": "1h"}
    reach.write_policy(
        {"id": "cap", "actions": "refund_order", "total": total, "when": "total > 100", "then": "deny"}
    )
    parameters = schema("order_id", "amount", "payee", order_id="string", amount="number", payee={})
    reach.apply(shop(target, direct_write(parameters=parameters)))
    pay = partial(reach.agent().call, "refund_order")
    answers = [pay(ORDER | {"amount": 30, "payee": payee}).http for payee in [*spellings, "other"]]
    assert answers == [200, 200, 200, 403, 200]


def test_twins_are_pointed_out_however_they_are_spelt_but_both_are_kept(reach, target):
    reach.apply(shop(target))
    first, second = (reach.agent().call("refund_order", REFUND | {"order_id": one}) for one in ("7", "007"))
    assert first["id"] != second["id"]
    assert 'id="twins"' in reach.person("fiona").read(second["approval"]["url"])


@pytest.mark.parametrize("asker", ["sam", "admin"])
def test_an_undo_that_cannot_see_later_changes_waits_for_whoever_asks(reach, target, asker):
    undo = {"action": "refund_order", "params": {"order_id": "params.order_id", "amount": "1"}}
    reach.apply(shop(target, direct_write(undo=undo)))
    agent, person = reach.agent(), reach.person(asker)
    write = agent.call("refund_order", REFUND)
    if asker == "sam":
        agent.post(f"/calls/{write['id']}/undo", {})
    else:
        person.post(f"/admin/gateway/call/{write['id']}/do/undo/", reason="Wrong order")
    [waiting] = agent.get("/calls", status="pending_approval")["calls"]
    assert "changes cannot be seen" in person.read(waiting["approval"]["url"])
    assert (reach.person("fiona").review(waiting).http, len(target.writes)) == (403, 1)
    assert person.review(waiting).http == 200
    assert (agent.wait(waiting)["status"], len(target.writes)) == ("succeeded", 2)
