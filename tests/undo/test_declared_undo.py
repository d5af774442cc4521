"""An undo that the manifest declares, through every door."""

import json
from functools import partial

import pytest

from agent_reach import Client, ReachError
from harness.clients import together
from harness.shared import call_page
from harness.shop import ORDER, REFUND, SNAPSHOT, TOKEN, direct_write, get_order, schema, shop

UNDO = {"action": "set_address", "params": {"order_id": "params.order_id", "address": "before.address"}}


def set_address(**keys):
    parameters = schema("order_id", "address", order_id="string", address="string")
    return direct_write(name="set_address", parameters=parameters, snapshot=SNAPSHOT, undo=UNDO) | keys


@pytest.fixture
def order(target):
    order = {"address": "1 Old\0Road", "status": "paid", "version": 0}

    def write(request):
        order.update(address=request.seen.json.get("address", order["address"]), version=order["version"] + 1)
        request.reply(200, {})

    target.routes |= {"GET": lambda request: request.reply(200, order), "POST": write}
    return order


def moving(reach, target, reader=None, **keys):
    reach.apply(
        shop(
            target, get_order(**reader or {}), set_address(ignore_changes=["version"], **keys), direct_write()
        )
    )
    return reach.agent()


def move(agent, address="2 New Street"):
    return agent.call("set_address", ORDER | {"address": address})


def undo(agent, call, **body):
    return agent.post(f"/calls/{call['id']}/undo", body)


def test_an_undo_is_a_new_call_and_asking_twice_gives_the_same(reach, target, order):
    agent = moving(reach, target, dedupe_window="10m")
    write = move(agent)
    order["status"] = "packed"  # not something that the write changed
    undos = together(*[partial(undo, agent, write, reason="Wrong order.")] * 4)
    assert len({call["id"] for call in undos}) == 1
    done, after = agent.wait(undos[0]), agent.get(f"/calls/{write['id']}")
    assert (write["undoable"], write["undone_by"], done["undoes"], done["status"]) == (
        True,
        None,
        write["id"],
        "succeeded",
    )
    assert (after["undoable"], after["undone_by"], order["address"], len(target.writes)) == (
        False,
        done["id"],
        "1 Old\0Road",
        2,
    )
    assert undo(agent, done)["error"]["details"] == {"reason": "is_undo"}
    assert move(agent)["id"] != write["id"]  # an undone write is no duplicate of a new one


def test_a_later_change_is_never_overwritten(reach, target, order):
    agent = moving(reach, target, auth_level=3, auto_when="params.address.startsWith('2')")
    write = move(agent)
    order["address"] = "3 Other Lane"
    assert undo(agent, write).refusal == (409, "changed_since")
    order["address"] = "2 New Street"
    waiting = undo(agent, write)
    assert (waiting.http, undo(agent, write)["id"]) == (202, waiting["id"])
    order["address"] = "3 Other Lane"
    reach.person("fiona").review(waiting)
    ended = agent.wait(waiting)
    assert (ended["status"], ended["error"]["code"], len(target.writes)) == ("denied", "changed_since", 1)
    assert agent.get(f"/calls/{write['id']}")["undoable"]


def test_an_undo_needs_the_grant_of_its_action_and_can_be_asked_again_after_a_rejection(reach, target, order):
    def apply(**keys):
        inverse = set_address(name="restore_address", auth_level=3, editable=["address"], **keys)
        reach.apply(
            shop(target, get_order(), set_address(undo=UNDO | {"action": "restore_address"}), inverse)
        )

    apply(allow=[])
    write = move(agent := reach.agent())
    assert (undo(agent, write).refusal, undo(reach.agent("sue"), write).http) == (
        (403, "permission_denied"),
        404,
    )
    apply()
    first, fiona = undo(agent, write), reach.person("fiona")
    assert fiona.review(first, params={"address": "Elsewhere"}).http == 422
    fiona.review(first, "deny")
    second = undo(agent, write)
    fiona.review(second)
    assert (second["id"] != first["id"], agent.wait(second)["status"]) == (True, "succeeded")


def test_a_sensitive_old_value_is_restored_but_shown_nowhere(reach, target, order):
    order["address"] = "9 Secret Square"
    reach.write_policy(
        {"id": "private", "actions": ["refund_order"], "when": "'private' in session.labels", "then": "deny"}
    )
    reader = {"sensitive": ["address"], "allow": [], "labels": ["private"]}
    agent = moving(reach, target, reader, auth_level=3, auto_when="params.address.startsWith('2')")
    write, fiona = move(agent), reach.person("fiona")
    target.routes["POST"] = lambda request: (
        order.update(request.seen.json),
        request.reply(200, {"now": order["address"]}),
    )
    waiting = undo(agent, write)
    pages = (waiting["approval"]["url"], "/admin/approvals/approval/inbox/", "/api/v1/approvals")
    assert "Secret" not in "".join(map(fiona.read, pages)) + reach.person("sam").read(pages[0])
    assert agent.call("refund_order", REFUND).http == 403
    fiona.review(waiting)
    done = agent.wait(waiting)
    assert done["result"] == {"now": "***"}
    assert (order["address"], done["params"]["address"]) == ("9 Secret Square", "***")
    stored = reach.sql("SELECT sealed_secrets FROM gateway_undorecord")
    assert "Secret" not in json.dumps([reach.events(), stored]) + reach.person("admin").read(call_page(done))


def test_what_cannot_be_undone_says_why(reach, target, order):
    agent = moving(reach, target)
    order["address"] = f"https://127.0.0.1/?t={TOKEN}"  # which the snapshot does not get
    calls = [agent.call("get_order", ORDER), agent.call("refund_order", REFUND | {"note": "x"}), move(agent)]
    refusals = [undo(agent, call) for call in calls]
    assert {refusal.refusal for refusal in refusals} == {(409, "not_undoable")}
    assert [refusal["error"]["details"]["reason"] for refusal in refusals] == [
        "not_a_write",
        "not_declared",
        "no_values",
    ]
    assert "address: `before.address` is masked." in reach.person("admin").read(call_page(calls[2]))
    assert "before.address" not in reach.person("sam").read(call_page(calls[2]))


def test_switching_undo_off_covers_earlier_writes(reach, target, order):
    write = move(agent := moving(reach, target))
    moving(reach, target, undo=False)
    assert undo(agent, write)["error"]["details"] == {"reason": "switched_off"}


def test_pruning_removes_what_was_kept(reach, target, order):
    write = move(agent := moving(reach, target))
    reach.run("prune", "--results", "0s")
    assert (undo(agent, write)["error"]["details"], reach.sql("SELECT 1 FROM gateway_undorecord")) == (
        {"reason": "not_kept"},
        [],
    )


def test_mcp_the_client_and_the_page_undo_too(reach, target, order):
    agent, old = moving(reach, target), order["address"]
    assert agent.tool("reach_undo_call", {"id": move(agent)["id"]})["status"] == "succeeded"
    with Client(reach.url, agent.key) as client:
        write = client.call("set_address", ORDER | {"address": "2"})
        assert (write.undoable, client.undo(write.id, reason="Mistake.").undoes) == (True, write.id)
        with pytest.raises(ReachError, match="not_undoable"):
            client.undo(client.call("get_order", ORDER).id)
    address = call_page(move(agent)).replace("change", "do/undo")
    assert [
        reach.person(name).post(address, reason="x").status_code for name in ("audrey", "otto", "sam")
    ] == [403, 404, 200]
    assert order["address"] == old


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"undo": UNDO | {"action": "get_order"}}, "only reads"),
        ({"undo": UNDO | {"params": {"order_id": "params.order_id"}}}, "needs its parameter 'address'"),
        ({"undo": UNDO | {"params": {"order_id": "params.id", "address": "'x'"}}}, "there is no params.id"),
        ({"snapshot": None}, "need a `snapshot`"),
        ({"undo": True}, "undo"),
        ({"summary": "Move to {adress}"}, "Did you mean 'address'"),
    ],
)
def test_a_faulty_undo_or_summary_is_refused(reach, target, keys, said):
    refused = reach.attempt(
        "apply", reach.write(shop(target, get_order(), set_address(**keys)), name="faulty.yaml")
    )
    assert said in refused.stderr
