"""What must hold between a call's checks and its sending, whichever way it came."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from harness.clients import together
from harness.databases import made, statement
from harness.programs import eventually
from harness.shop import (
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)

FACT = {"facts": {"order": ORDER_FACT}}


def rule(when, then, **keys):
    return {"id": "rule", "actions": ["refund_order"], "when": when, "then": then} | keys


@pytest.mark.parametrize("read", [FACT, {"snapshot": SNAPSHOT}], ids=["fact", "snapshot"])
@pytest.mark.parametrize("change", ["key", "agent", "stop now", "grant", "rule"])
def test_nothing_is_sent_once_a_stop_has_answered(reach, target, read, change):
    may_answer = threading.Event()
    target.routes["GET"] = lambda request: may_answer.wait(20) and request.reply(200, {})
    reach.apply(probe := shop(target, get_order(), direct_write(**read)))
    agent, admin = reach.agent(), reach.person("admin")
    changes = {
        "key": lambda: reach.run("key", "revoke", agent.key[:19]),
        "agent": lambda: admin.save(reach.page_of("agent", "bot"), is_active=""),
        "stop now": lambda: admin.post(reach.page_of("probe", "shop").replace("change", "do/trip")),
        "grant": lambda: reach.apply(probe | {"allow": []}),
        "rule": lambda: (reach.write_policy(rule("true", "deny")), reach.apply(probe)),
    }
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(agent.call, "refund_order", REFUND)
        eventually(lambda: target.received)
        changes[change]()
        may_answer.set()
    assert (asking.result().http in (401, 403, 503), target.writes) == (True, [])


def test_immediate_writes_to_one_record_take_turns_so_that_an_undo_sees_the_later_one(reach, target):
    order, may_answer = {"note": "first"}, threading.Event()

    def write(request):
        order.update(request.seen.json)
        may_answer.wait(20)
        request.reply(200, {})

    target.routes |= {"GET": lambda request: request.reply(200, order), "POST": write}
    undo = {"action": "refund_order", "params": {"order_id": "params.order_id", "note": "before.note"}}
    parameters = schema("order_id", order_id="string", note="string")
    reach.apply(shop(target, get_order(), direct_write(snapshot=SNAPSHOT, undo=undo, parameters=parameters)))
    agent = reach.agent()
    with ThreadPoolExecutor() as threads:
        earlier = threads.submit(agent.call, "refund_order", {"order_id": "7", "note": "second"})
        eventually(lambda: target.writes)
        later = threads.submit(agent.call, "refund_order", {"order_id": "7", "note": "third"})
        threading.Timer(0.5, may_answer.set).start()
    assert agent.post(f"/calls/{earlier.result()['id']}/undo", {}).refusal == (409, "changed_since")
    assert (later.result().http, order["note"]) == (200, "third")


def test_many_approved_updates_of_one_table_all_run_once(reach, tmp_path):
    db = made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    db.run(f"INSERT INTO items VALUES {', '.join(f'({n}, 0)' for n in range(30))}")
    count = statement(
        "UPDATE items SET order_id = order_id + 1 WHERE id = :id", "count", {"auth_level": 3}, id="integer"
    )
    reach.apply(db.probe(count, permissions=["select", "update"]))
    agent, fiona = reach.agent(), reach.person("fiona")
    calls = [agent.call("count", {"id": n}) for n in range(30)]
    together(*(partial(fiona.review, call) for call in calls))
    assert {agent.wait(call)["status"] for call in calls} == {"succeeded"}
    assert db.run("SELECT DISTINCT order_id FROM items WHERE id < 30") == [(1,)]
    assert "locked" not in reach.new_log


@pytest.mark.parametrize("order", [("sam", "fiona"), ("fiona", "sam")])
def test_a_rule_adds_approvers_to_the_users_confirmation(reach, target, order):
    reach.write_policy(rule("true", "approve"))
    reach.apply(shop(target, refund_order(auth_level=2)))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)
    assert reach.person(order[0]).review(call)["status"] == "pending_approval"
    reach.person(order[1]).review(call)
    assert (agent.wait(call)["status"], len(target.writes)) == ("succeeded", 1)


def test_a_rule_that_becomes_true_after_the_vote_sends_the_call_back(reach, target):
    order = keep_accounts(target)
    reach.write_policy(rule("facts.order.refunded > 0", "approve", description="It was refunded before."))
    reach.apply(shop(target, get_order(), refund_order(**FACT)))
    agent, fiona = reach.agent(), reach.person("fiona")
    call = agent.call("refund_order", REFUND)
    order["refunded"] = 5
    fiona.review(call)
    eventually(lambda: agent.status(call) == "pending_approval")
    assert "It was refunded before." in fiona.read(call["approval"]["url"])
    assert (fiona.review(call).http, target.writes) == (409, [])
    fiona.review(agent.get(f"/calls/{call['id']}"))
    assert (agent.wait(call)["status"], len(target.writes)) == ("succeeded", 1)


def test_dry_runs_that_read_facts_count_towards_limits_and_suspension(reach, target):
    keep_accounts(target)
    reach.write_policy(rule("params.amount > facts.order.paid", "deny"), suspend_after=4)
    reach.apply(shop(target, get_order(), direct_write(**FACT, user_rate_limit="2/m")))
    agent = reach.agent(reach.new_user("--group", "support"))
    errors = [
        agent.call("refund_order", REFUND | {"amount": 900}, dry_run="facts")["error"] for _ in range(6)
    ]
    assert [error["code"] for error in errors] == ["policy_denied"] * 2 + ["rate_limited"] * 4
    assert (errors[-1]["details"]["reason"], len(target.received)) == ("suspended", 2)


def test_a_nested_call_that_needs_a_person_leaves_no_request_behind(reach, target):
    reach.write_code(
        "job.py",
        """
        from agent_reach import Probe, ReachApp
        app = ReachApp(__name__)

        @app.probe(id="job", type="custom")
        class Job(Probe):
            def describe(self):
                return [{"name": "job", "effect": "read"}]

            def invoke(self, request):
                return request.call("refund_order", {"order_id": "7", "amount": 1})["error"]
        """,
    )
    reach.apply(shop(target), {"id": "job", "type": "custom", "allow": ["group:support"], "exposure": "open"})
    assert reach.agent().result("job")["details"] == {"reason": "nested_approval"}
    assert reach.person("fiona").get("/api/v1/approvals").json()["approvals"] == []
