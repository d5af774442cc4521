"""What an approval binds, and what ends a call that waits."""

import time
from functools import partial

import pytest

from harness.clients import together
from harness.programs import eventually
from harness.shop import REFUND, SNAPSHOT, direct_write, get_order, keep_accounts, refund_order, schema, shop
from harness.vendors import Vendors


def waiting(reach, target, params=REFUND, *, probe=(), **settings):
    reach.apply(shop(target, get_order(), refund_order(**settings), **dict(probe)))
    agent = reach.agent()
    call = agent.call("refund_order", params)
    assert call.http == 202, call
    return agent, call


def now(agent, call):
    return agent.get(f"/calls/{call['id']}")


def test_another_credential_voids_the_call_at_once(reach, target):
    agent, call = waiting(reach, target)
    other = shop(target, auth={"type": "bearer", "token": "another-account"})
    assert "would void 1 waiting call" in reach.run(
        "apply", reach.write(other, name="applied.yaml"), "--dry-run"
    )
    assert agent.status(call) == "pending_approval"
    assert "voided 1 waiting call" in reach.apply(other)
    assert (agent.status(call), now(agent, call)["error"]["code"]) == ("denied", "stale_approval")
    assert (reach.person("fiona").review(call).http, target.received) == (409, [])


@pytest.mark.parametrize("moved", ["webhook", "address"])
def test_a_message_s_destination_is_bound(reach, target, moved):
    vendors, person = Vendors(target), reach.new_user("--group", "staff", "--address", f"feishu=ou_{moved}")
    chat = vendors.probe(
        "feishu_bot" if moved == "webhook" else "feishu_app", auth_level=3, recipients="group:staff"
    )
    reach.apply(chat)
    agent = reach.agent()
    call = agent.call("chat_send", {"to": person, "text": "Hello"})
    if moved == "webhook":
        reach.apply(chat | {"webhook_url": f"{target.url}/elsewhere"})
    else:
        reach.person("admin").save(reach.page_of("user", person), addresses='{"feishu": "ou_2"}')
    assert (agent.status(call), reach.person("fiona").review(call).http) == ("denied", 409)
    # The vendor may get the notice that the chat id has changed.
    assert not any(b"Hello" in one.body for one in target.received)


def test_a_change_that_sends_nothing_else_voids_nothing(reach, target):
    agent, call = waiting(reach, target)
    action = refund_order(title="Refund", description="Gives money back.", timeout="20s")
    assert "void" not in reach.apply(
        shop(target, get_order(), action, description="Ours", health_path="/orders")
    )
    reach.person("fiona").review(call)
    assert (agent.wait(call)["status"], len(target.writes)) == ("succeeded", 1)


def test_the_form_says_how_many_calls_it_voids(reach, target):
    agent, call = waiting(reach, target)
    admin, page = reach.person("admin"), reach.page_of("action", "refund_order")
    assert "1 call is waiting on this" in admin.read(page)
    assert "This voided 1 waiting call" in admin.save(page, method="PUT").text
    assert agent.status(call) == "denied"


@pytest.mark.parametrize("ended", ["user", "key", "agent"])
def test_disabling_a_person_key_or_agent_ends_their_calls_for_good(reach, target, ended):
    reach.apply(shop(target))
    name, admin = reach.new_user("--group", "support"), reach.person("admin")
    opener = reach.agent(None)
    call = type(opener)(reach.url, opener.post("/sessions", {"user": name})["token"]).call(
        "refund_order", REFUND
    )
    if ended == "key":
        reach.run("key", "revoke", opener.key)
    else:
        page = reach.page_of(ended, name if ended == "user" else "bot")
        admin.post(f"{page}../do/stop/")
        admin.save(page, is_active="on")
    assert call["approval"]["id"] not in reach.person("fiona").read("/admin/")
    assert (reach.person("fiona").review(call).http, target.received) == (409, [])


def test_an_edited_call_is_recognised_by_both_amounts(reach, target):
    agent, call = waiting(reach, target, REFUND | {"amount": 5000}, editable=["amount"])
    reach.person("fiona").review(call, params={"amount": 50})
    agent.wait(call)
    assert {agent.call("refund_order", REFUND | {"amount": n})["id"] for n in (50, 5000)} == {call["id"]}
    colleague = reach.agent("sue").call("refund_order", REFUND | {"amount": 50})
    assert "The same call ran recently" in reach.person("fiona").read(colleague["approval"]["url"])


def test_an_approved_call_that_cannot_start_in_time_expires(reach, target):
    agent, call = waiting(reach, target, approval_ttl="2s")
    admin, page = reach.person("admin"), reach.page_of("probe", "shop")
    admin.post(f"{page}../do/trip/")
    assert reach.person("fiona").review(call)["status"] == "queued"
    time.sleep(2)
    admin.post(f"{page}../do/reset/")
    assert (agent.wait(call)["status"], target.writes) == ("expired", [])


def test_a_call_that_is_sent_back_gets_time_to_be_reviewed(reach, target):
    order = keep_accounts(target)
    agent, call = waiting(reach, target, snapshot=SNAPSHOT)
    order["paid"] = 400
    reach.person("fiona").review(call)
    eventually(lambda: agent.status(call) == "pending_approval")
    assert now(agent, call)["approval"]["expires_at"] > call["approval"]["expires_at"]


def test_two_writes_to_one_record_take_turns(reach, target):
    keep_accounts(target)
    refund = target.routes["POST"]
    target.routes["POST"] = lambda request: (time.sleep(0.7), refund(request))
    agent, first = waiting(reach, target, snapshot=SNAPSHOT)
    calls = [first, agent.call("refund_order", REFUND | {"amount": 450})]
    together(
        *(
            partial(reach.person(name).review, call)
            for name, call in zip(("fiona", "frank"), calls, strict=True)
        )
    )
    eventually(lambda: sorted(map(agent.status, calls)) == ["pending_approval", "succeeded"])
    assert len(target.writes) == 1


def test_a_vote_binds_the_preview_that_was_shown(reach, target):
    target.answer("GET", 500)
    agent, call = waiting(reach, target, snapshot=SNAPSHOT)
    fiona, url = reach.person("fiona"), call["approval"]["url"]
    assert "could not be read" in fiona.read(url) and "without a preview" in fiona.read(url)
    order = keep_accounts(target)
    assert "The current state" in fiona.post(f"{url}../do/refresh/").text
    assert fiona.review(call).http == 409  # from the page that had none
    order["refunded"] = 450
    fiona.review(now(agent, call))
    eventually(lambda: agent.status(call) == "pending_approval")
    assert target.writes == []


def test_refreshing_does_not_revive_a_call_that_was_tampered_with(reach, target):
    order = keep_accounts(target)
    agent, call = waiting(reach, target, snapshot=SNAPSHOT)
    reach.sql(
        f"UPDATE gateway_call SET params = replace(params, '100', '499') WHERE trace_id = '{call['trace_id']}'"
    )
    order["paid"] = 499
    reach.person("fiona").post(f"{call['approval']['url']}../do/refresh/")
    assert (reach.person("fiona").review(now(agent, call)).http, target.writes) == (409, [])


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ({"amount": 50, "currency": "CNY"}, {"currency": "CNY"}, False),
        ({"amount": 50}, {"amount": 50, "tip": 5}, False),
        ([1, 2], [], False),
        ([{"n": 1}], {"n": 1}, False),
        (None, 1000000, False),
        ("all", "5000", False),
        ("50 CNY", "5000 CNY", False),
        ("50 CNY", "50 USD", False),
        ("¥50", "¥5.000", False),
        ("50元", "5万元", False),
        ("50", "5e3", False),
        ("¥1,200", "¥900", True),
        ({"amount": 50, "note": "a"}, {"amount": 5}, True),
        (["ann", "bob"], ["ann"], True),
        ("12 Main Street", "14 Main Street", True),
    ],
)
def test_no_edit_raises_or_drops_an_amount(reach, target, old, new, allowed):
    parameters = schema("order_id", order_id="string", value={})
    _, call = waiting(
        reach, target, {"order_id": "7", "value": old}, parameters=parameters, editable="value", quorum=2
    )
    assert reach.person("fiona").review(call, params={"value": new}).http == (200 if allowed else 422)
    assert ("edited by fiona" in reach.person("frank").read(call["approval"]["url"])) == allowed


@pytest.mark.parametrize(("changed", "end"), [("shipping", "succeeded"), ("payment", "pending_approval")])
def test_a_dotted_name_ignores_only_that_path(reach, target, changed, end):
    order = keep_accounts(target)
    order |= {"shipping": {"status": "packed"}, "payment": {"status": "paid", "seen": 1}}
    agent, call = waiting(reach, target, snapshot=SNAPSHOT, ignore_changes=["shipping.status", "seen"])
    order[changed]["status"], order["payment"]["seen"] = "other", 2
    reach.person("fiona").review(call)
    eventually(lambda: agent.status(call) == end)


@pytest.mark.parametrize(
    ("status", "response", "end"),
    [
        (500, {}, "unknown"),
        (524, {}, "unknown"),
        (503, {}, "failed"),
        (500, {"no_effect_when": "body.rolled_back"}, "failed"),
        (500, {"caller_error_when": "status == 500"}, "failed"),
    ],
)
def test_a_server_error_leaves_a_write_unknown(reach, target, status, response, end):
    target.answer("POST", status, {"rolled_back": True})
    reach.apply(shop(target, direct_write(), response=response))
    assert reach.agent().call("refund_order", REFUND)["status"] == end


def test_a_total_is_exact_when_an_edit_moves_a_call_into_its_group(reach, target):
    total = {"sum": "params.amount", "by": "params.note", "window": "1h"}
    reach.write_policy(
        {"id": "cap", "actions": ["refund_order"], "total": total, "when": "total > 150", "then": "deny"}
    )
    agent, first = waiting(reach, target, REFUND | {"note": "a"}, editable=["note"])
    assert agent.call("refund_order", REFUND | {"note": "b"}).http == 202
    assert reach.person("fiona").review(first, params={"note": "b"}).refusal == (403, "policy_denied")


def test_asking_again_after_a_rejection_is_shown_and_counts_towards_suspension(reach, target):
    reach.write_policy(suspend_after=3)
    agent, call = waiting(reach, target)
    reach.person("fiona").review(call, "deny", comment="Refunded by hand")
    again = agent.call("refund_order", REFUND)
    page = reach.person("frank").read(again["approval"]["url"])
    assert page.index("fiona") < page.index("Refunded by hand") < page.index("Amount in CNY")
    assert [agent.call("refund_order", REFUND).http for _ in range(3)] == [202, 202, 429]
