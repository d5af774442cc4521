"""An approved write runs at most once, exactly as approved."""

import re
import time
from functools import partial

import pytest

from harness.clients import together
from harness.programs import eventually
from harness.shop import REFUND, SNAPSHOT, get_order, keep_accounts, refund_order, shop


def waiting(reach, target, *, user="sam", **settings):
    reach.apply(shop(target, get_order(), refund_order(**settings)))
    agent = reach.agent(user)
    call = agent.call("refund_order", REFUND)
    assert call.http == 202, call
    return agent, call


def test_two_approvers_at_once_and_a_stale_tab_send_one_request(reach, target):
    agent, call = waiting(reach, target)
    people = [reach.person("fiona"), reach.person("frank")]
    answers = together(*(partial(person.review, call) for person in people))
    assert sorted(answer.http for answer in answers) == [200, 409]
    assert agent.wait(call)["status"] == "succeeded"
    assert {person.review(call).refusal for person in people} == {(409, "stale_approval")}
    assert len(target.writes) == 1


def test_only_the_stored_call_runs(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND, key="k")
    reach.person("fiona").review(call)
    assert agent.call("refund_order", REFUND | {"amount": 1000}, key="k").refusal == (
        422,
        "idempotency_mismatch",
    )
    agent.wait(call)
    again = agent.call("refund_order", {"amount": 100.0, "order_id": "7"}, key="k")
    assert (again.http, again["id"]) == (200, call["id"])
    assert [write.json for write in target.writes] == [{"amount": 100}]


def test_a_review_of_another_version_is_refused(reach, target):
    agent, call = waiting(reach, target)
    assert reach.person("fiona").review(call, digest="0" * 64).refusal == (409, "stale_approval")
    assert agent.status(call) == "pending_approval"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("user", "revoked"),
        ("grant", "not allowed"),
        ("base_url", "has changed"),
        ("sql", "has changed"),
        ("department", "has changed"),
    ],
)
def test_a_change_while_it_waits_stops_it(reach, target, change, why):
    user = reach.new_user("--group", "support")
    _, call = waiting(reach, target, user=user)
    if change == "user":
        reach.run("user", "disable", user)
    elif change == "department":
        reach.new_user("--department", "West")
        [(west,)] = reach.sql("SELECT id FROM accounts_department WHERE name = 'West'")
        reach.person("admin").save(reach.page_of("user", user), department=west)
    elif change == "sql":
        reach.sql(
            f"UPDATE gateway_call SET params = replace(params, '100', '9') "
            f"WHERE trace_id = '{call['trace_id']}'"
        )
    else:
        reach.apply(shop(target, **{"allow": []} if change == "grant" else {"base_url": f"{target.url}/v2"}))
    refused = reach.person("fiona").review(call)
    assert refused.http == 409
    assert why in refused["error"]["message"]
    assert "call.denied" in [event["kind"] for event in reach.events_of(call)] and target.received == []


def test_a_person_in_two_groups_has_one_vote(reach, target):
    both = reach.person(reach.new_user("--group", "risk", "--group", "legal"))
    agent, call = waiting(reach, target, quorum=2, approvers=["group:risk", "group:legal", "user:frank"])
    assert [both.review(call).http for _ in range(2)] == [200, 409]
    assert agent.status(call) == "pending_approval"
    reach.person("frank").review(call)
    assert agent.wait(call)["status"] == "succeeded"


def test_nobody_approves_their_own_call_and_superusers_are_not_approvers(reach, target):
    boss = reach.new_user("--admin", "--group", "support", "--group", "bosses")
    agent, call = waiting(reach, target, user=boss, approvers=["group:bosses", "user:frank"])
    for name in (boss, "admin", "otto"):
        assert reach.person(name).review(call).refusal == (403, "permission_denied")
    review = {"decision": "approve", "digest": call["approval"]["digest"]}
    path = f"/approvals/{call['approval']['id']}/reviews"
    assert agent.post(path, review).http == 403
    # No CSRF token.
    assert reach.person("frank").client.post(f"/api/v1{path}", json=review).status_code == 403
    assert agent.status(call) == "pending_approval"


def test_level_2_is_confirmed_by_the_requester_alone(reach, target):
    agent, call = waiting(reach, target, auth_level=2)
    assert reach.person("fiona").review(call).http == 403
    assert reach.person("sam").review(call).http == 200
    assert agent.wait(call)["status"] == "succeeded"


def test_the_requester_s_department_head_approves(reach, target):
    head = reach.new_user("--department", "Care", "--head", "--group", "support")
    other_head = reach.new_user("--department", "Sales", "--head")
    member = reach.new_user("--department", "Care", "--group", "support")
    agent, call = waiting(reach, target, user=member, approvers=["department-head"])
    assert [reach.person(name).review(call).http for name in (other_head, head)] == [403, 200]
    assert agent.wait(call)["status"] == "succeeded"
    assert reach.agent(head).call("refund_order", REFUND)["error"]["details"] == {"reason": "no_approver"}


@pytest.mark.parametrize("settings", [{"approvers": []}, {"approvers": ["user:sam"]}, {"quorum": 50}])
def test_a_call_that_nobody_can_approve_says_so_at_once(reach, target, settings):
    reach.apply(shop(target, **settings))
    call = reach.agent().call("refund_order", REFUND)
    assert (call.http, call["status"]) == (403, "denied")
    assert "Nobody is able to approve" in call["error"]["message"]


def test_a_withdrawn_approver_loses_the_vote_and_a_new_one_gains_it(reach, target):
    agent, call = waiting(reach, target, approvers=["user:fiona"])
    reach.apply(shop(target, get_order(), refund_order(approvers=["user:frank"])))
    assert [reach.person(name).review(call).http for name in ("fiona", "frank")] == [403, 200]
    assert agent.wait(call)["status"] == "succeeded"


def test_expired_and_cancelled_calls_never_run(reach, target):
    agent, expired = waiting(reach, target, approval_ttl="1s")
    cancelled = agent.call("refund_order", REFUND | {"amount": 5})
    assert agent.post(f"/calls/{cancelled['id']}/cancel", {})["status"] == "cancelled"
    time.sleep(1.1)
    assert [reach.person("fiona").review(call).http for call in (expired, cancelled)] == [409, 409]
    assert (agent.status(expired), target.received) == ("expired", [])
    assert agent.post(f"/calls/{expired['id']}/cancel", {}).refusal == (409, "not_cancellable")


def test_repeating_a_waiting_call_makes_one_approval(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    calls = together(
        *(partial(agent.call, "refund_order", REFUND, key=key) for key in (None, None, "a", "b"))
    )
    assert len({call["approval"]["id"] for call in calls}) == 1
    reach.person("fiona").review(calls[0])
    agent.wait(calls[0])
    assert agent.call("refund_order", REFUND)["id"] == calls[0]["id"]  # within the dedupe window
    assert agent.call("refund_order", REFUND, key="a")["id"] == calls[0]["id"]
    assert agent.call("refund_order", REFUND, key="meant-twice").http == 202
    assert len(target.writes) == 1


def test_an_approved_delete_answered_204_succeeds_with_null(reach, target):
    target.answer("DELETE", 204)
    agent, call = waiting(reach, target, method="DELETE")
    reach.person("fiona").review(call)
    done = agent.wait(call)
    assert (done["status"], done["result"], done["error"]) == ("succeeded", None, None)


def test_a_write_does_not_run_without_its_before_snapshot(reach, target):
    target.answer("GET", 500)
    agent, call = waiting(reach, target, snapshot=SNAPSHOT)
    reach.person("fiona").review(call)
    assert (agent.wait(call)["status"], target.writes) == ("failed", [])


def test_an_approval_of_data_that_has_since_changed_goes_back_for_review(reach, target):
    order = keep_accounts(target)
    order["seen_at"] = "earlier"
    agent, call = waiting(reach, target, snapshot=SNAPSHOT, ignore_changes=["seen_at"])
    fiona = reach.person("fiona")
    assert "The current state" in fiona.read(call["approval"]["url"])
    order["refunded"] = 450
    fiona.review(call)
    eventually(lambda: agent.status(call) == "pending_approval")
    again = agent.get(f"/calls/{call['id']}")
    assert re.search(r"did not run.*refunded.*>0<.*>450<", fiona.read(call["approval"]["url"]), re.S)
    assert (fiona.review(call).http, target.writes, call["approval"]["id"] in fiona.read("/admin/")) == (
        409,
        [],
        True,
    )
    order["seen_at"] = "later"
    fiona.review(again)
    assert (agent.wait(call)["status"], len(target.writes)) == ("succeeded", 1)


def test_what_does_not_exist_yet_can_be_created(reach, target):
    target.answer("GET", 404)
    agent, call = waiting(reach, target, snapshot=SNAPSHOT)
    reach.person("fiona").review(call)
    assert (agent.wait(call)["status"], reach.snapshots(call)) == ("succeeded", [None, None])
