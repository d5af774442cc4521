"""A plan finishes, is put back, or says what remains."""

import threading

import pytest

from harness.databases import made, statement
from harness.onboarding import CHARGE, CUSTOMER, MAIL, ORDER, onboarding, sent, statuses, step
from harness.programs import eventually


def approved(reach, agent, *steps, **fields):
    plan = agent.plan(*steps, **fields)
    assert reach.person("fiona").review(plan).http == 200
    return plan


def when(agent, plan, status):
    return eventually(lambda: (now := agent.get(f"/plans/{plan['id']}"))["status"] == status and now)


@pytest.mark.parametrize(
    ("order", "charged"),
    [({"id": "o-9", "total": 150}, ["charge"]), ({"id": "o-9", "total": 201}, []), ({"id": "o-9"}, [])],
)
def test_a_failure_a_broken_bound_or_a_missing_path_puts_the_writes_back(reach, target, order, charged):
    reach.apply(onboarding(target, close_order={"auth_level": 3}))
    target.answer("POST /open_order", 201, order)
    target.answer("POST /charge", 402)
    ended = (agent := reach.agent()).wait(approved(reach, agent, CUSTOMER, ORDER, CHARGE, MAIL))
    assert statuses(ended) == ("rolled_back", ["undone", "undone", "failed", "skipped"])
    assert ended["error"]["details"]["step"] == "charge"
    assert sent(target) == ["create_customer", "open_order", *charged, "close_order", "delete_customer"]
    assert "Rolled back" in reach.person("sam").read(ended["approval"]["url"])


@pytest.mark.parametrize("on_failure", ["undo", "stop"])
def test_a_charge_is_never_left_without_its_order(reach, target, on_failure):
    reach.apply(onboarding(target))
    target.answer("POST /mail", 400)
    ended = (agent := reach.agent()).wait(
        approved(reach, agent, CUSTOMER, ORDER, CHARGE, MAIL, on_failure=on_failure)
    )
    assert statuses(ended) == ("stopped", ["succeeded"] * 3 + ["failed"])
    assert ended["error"]["details"]["remaining"] == ["customer", "order", "charge"]
    assert "The writes that remain: customer (create_customer), order" in reach.person("admin").read(
        "/admin/"
    )
    assert agent.post(f"/plans/{ended['id']}/undo", {}).refusal == (409, "not_undoable")
    assert len(target.writes) == 4


def test_an_undo_that_the_decision_did_not_cover_waits(reach, target):
    reach.apply(onboarding(target, close_order={"auth_level": 3, "approvers": ["user:otto"]}))
    target.answer("POST /charge", 402)
    plan = approved(reach, agent := reach.agent(), CUSTOMER, ORDER, CHARGE)
    held = when(agent, plan, "pending_approval")
    assert sent(target)[-1] == "charge" and held["approval"]["id"] != plan["approval"]["id"]
    reach.person("otto").review(held)
    assert agent.wait(plan)["status"] == "rolled_back"


@pytest.mark.parametrize(
    ("took_effect", "status", "later"),
    [("yes", "succeeded", ["mail"]), ("no", "rolled_back", ["close_order", "delete_customer"])],
)
def test_after_an_unknown_step_nothing_is_sent_until_a_person_resolves_it(
    reach, target, took_effect, status, later
):
    reach.apply(onboarding(target))
    target.routes["POST /charge"] = lambda request: request.connection.close()
    plan = approved(reach, agent := reach.agent(), CUSTOMER, ORDER, CHARGE, MAIL)
    unknown = when(agent, plan, "paused")["steps"][2]["call"]
    assert sent(target)[-1] == "charge"
    reach.person("admin").post(f"/admin/gateway/call/{unknown['id']}/do/resolve/", took_effect=took_effect)
    assert (agent.wait(plan)["status"], sent(target)[3:]) == (status, later)


@pytest.mark.parametrize("how", ["cancel", "revoke"])
def test_it_is_ended_while_a_step_is_under_way(reach, target, how):
    reach.apply(onboarding(target))
    answer, goes_on = target.routes["POST /open_order"], threading.Event()
    target.routes["POST /open_order"] = lambda request: goes_on.wait(20) and answer(request)
    plan = approved(reach, agent := reach.agent(), CUSTOMER, ORDER, CHARGE)
    eventually(lambda: len(target.writes) == 2)
    if how == "cancel":
        assert {one.http for one in [agent.post(f"/plans/{plan['id']}/cancel", {}) for _ in range(2)]} == {
            200
        }
    else:
        reach.run("key", "revoke", agent.key[:19])
    goes_on.set()
    expected = ("rolled_back", ["close_order", "delete_customer"]) if how == "cancel" else ("stopped", [])
    assert (reach.agent().wait(plan)["status"], sent(target)[2:]) == expected


def test_a_new_reason_sends_the_rest_back_and_a_rejection_then_rolls_back(reach, target):
    large = {"id": "large", "actions": ["charge"], "when": "params.order_id == 'o-9'", "then": "approve"}
    reach.write_policy(large | {"approvers": ["user:otto"]})
    reach.apply(onboarding(target))
    plan = approved(reach, agent := reach.agent(), CUSTOMER, ORDER, CHARGE)
    again = when(agent, plan, "pending_approval")
    assert statuses(again)[1] == ["succeeded", "succeeded", "waiting"]
    reach.person("otto").review(again, "deny")
    ended = agent.wait(plan)
    assert (ended["status"], ended["error"]["code"]) == ("rolled_back", "rejected")
    assert "charge" not in sent(target)


def test_a_step_waits_for_room_in_a_rate(reach, target):
    reach.apply(onboarding(target, mail={"rate_limit": "2/s"}))
    plan = reach.agent().plan(*(MAIL | {"id": f"m{number}"} for number in range(3)))
    assert (plan["status"], len(target.writes)) == ("succeeded", 3)


@pytest.fixture
def db(reach, target, tmp_path):
    db = made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    update = statement(
        "UPDATE orders SET status = :status WHERE id = :id",
        "set",
        {"auth_level": 3},
        id="integer",
        status="string",
    )
    insert = statement("INSERT INTO orders (id, status) VALUES (:id, 'new')", "add", id="integer")
    reach.apply(db.probe(update, insert, permissions=["update", "insert", "delete"]), onboarding(target))
    return db


def setting(row, status):
    return step(status, "set", {"id": row, "status": status})


def test_its_own_changes_are_no_surprise_and_it_can_be_undone_whole(reach, db):
    agent, began = reach.agent(), db.run("SELECT * FROM orders")
    plan = approved(
        reach, agent, setting(1, "a"), setting(1, "b"), step("add", "add", {"id": 9}), setting(9, "c")
    )
    assert agent.wait(plan)["status"] == "succeeded"
    undo = agent.post(f"/plans/{plan['id']}/undo", {})
    assert (undo.http, [one["id"] for one in undo["steps"]]) == (202, ["c", "add", "b", "a"])
    assert agent.post(f"/plans/{plan['id']}/undo", {})["id"] == undo["id"]
    assert "That write changed" in reach.person("fiona").read(undo["approval"]["url"])
    reach.person("fiona").review(undo)
    assert agent.wait(undo)["status"] == "succeeded"
    assert db.run("SELECT * FROM orders") == began


def test_another_persons_change_sends_the_rest_back_and_stops_a_rollback(reach, db, target):
    agent = reach.agent()
    plan = agent.plan(setting(1, "a"), setting(2, "b"), MAIL)
    assert "1380002" not in reach.person("fiona").read(plan["approval"]["url"])
    db.run("UPDATE orders SET status = 'by hand' WHERE id = 2")
    reach.person("fiona").review(plan)
    again = when(agent, plan, "pending_approval")
    assert statuses(again)[1] == ["succeeded", "waiting", "waiting"]
    assert "by hand" in reach.person("fiona").read(again["approval"]["url"])
    db.run("UPDATE orders SET status = 'also by hand' WHERE id = 1")
    target.answer("POST /mail", 400)
    reach.person("fiona").review(again)
    assert statuses(agent.wait(plan)) == ("stopped", ["succeeded", "undone", "failed"])
    assert db.run("SELECT status FROM orders WHERE id < 3") == [("also by hand",), ("by hand",)]
