"""Denied unless granted."""

import time

import pytest

from harness.clients import Agent
from harness.shop import ORDER, REFUND, get_order, refund_order, shop


def session_for(reach, user, agent=None):
    opened = (agent or reach.agent(None)).post("/sessions", {"user": user})
    assert opened.http == 201, opened
    return Agent(reach.url, opened["token"])


@pytest.mark.parametrize("user", ["otto", "admin"])
def test_a_user_without_a_grant_is_denied_even_as_superuser(reach, target, user):
    reach.apply(shop(target))
    agent = reach.agent(user)
    call = agent.call("get_order", ORDER)
    assert (call.refusal, call["status"]) == ((403, "permission_denied"), "denied")
    assert (agent.tools(), target.received) == ({}, [])
    [event] = reach.events_of(call)
    assert [(c["check"], c["verdict"]) for c in event["body"]["checks"]] == [
        ("identity", "pass"),
        ("permission", "deny"),
    ]
    assert reach.agent("sam").call("get_order", ORDER).http == 200


def test_an_action_outside_the_manifest_reads_like_one_that_does_not_exist(reach, target):
    reach.apply(shop(target))
    reach.apply(id="other")
    agent = reach.agent(agent="other")
    answers = [agent.call(name, ORDER) for name in ("get_order", "nonsense", "删除 all")]
    assert {(answer.refusal, answer.text) for answer in answers} == {
        ((404, "unknown_action"), answers[0].text)
    }
    assert [event["kind"] for event in reach.events()].count("call.refused") == 3
    reach.apply("shop", id="other")
    assert agent.call("get_order", ORDER).http == 200


def test_an_action_s_own_list_replaces_its_probe_s(reach, target):
    reach.apply(shop(target, get_order(allow=["user:otto"]), refund_order(allow=[])))
    assert list(reach.agent("otto").tools()) == ["get_order"]
    assert reach.agent("sam").tools() == {}


def test_a_department_is_not_the_group_of_the_same_name(reach, target):
    member = reach.new_user("--department", "support")
    reach.apply(shop(target, get_order(), refund_order(allow=["department:support"])))
    assert list(reach.agent(member).tools()) == ["refund_order"]
    assert list(reach.agent("sam").tools()) == ["get_order"]


def test_a_grant_may_name_someone_who_is_added_later(reach, target):
    assert "reach user add latecomer" in reach.apply(shop(target, allow=["user:latecomer"]))
    reach.add_user("latecomer")
    assert reach.agent("latecomer").call("get_order", ORDER).http == 200


def test_an_agent_key_only_opens_sessions_and_only_for_its_people(reach, target):
    reach.apply(shop(target))
    key = reach.agent(None)
    assert key.call("get_order", ORDER).refusal == key.get("/tools").refusal == (403, "permission_denied")
    outsider, nobody = (key.post("/sessions", {"user": name}) for name in ("otto", "nobody"))
    assert (outsider.http, outsider.text) == (403, nobody.text)
    session = session_for(reach, "sam", key)
    assert session.call("get_order", ORDER).http == 200
    assert target.received[0].headers["Reach-User"] == "sam"
    assert session.post("/sessions", {"user": "sue"}).http == 403


def test_revocations_reach_open_sessions_at_once(reach, target):
    user = reach.new_user("--group", "support")
    reach.apply(shop(target))
    key = reach.agent(None)
    session, personal, other = session_for(reach, "sam", key), reach.agent(user), session_for(reach, "sue")
    assert {agent.call("get_order", ORDER).http for agent in (session, personal, other)} == {200}

    reach.run("key", "revoke", key.key)
    reach.run("user", "disable", user)
    assert session.call("get_order", ORDER).refusal == (401, "unauthenticated")
    assert personal.call("get_order", ORDER).refusal == (401, "unauthenticated")
    reach.apply(shop(target), acts_for=[])
    assert other.call("get_order", ORDER).refusal == other.get("/calls").refusal == (403, "permission_denied")
    assert len(target.received) == 3


def test_sessions_and_keys_end_but_a_waiting_call_outlives_them(reach, target):
    reach.apply(shop(target), session_ttl="1s")
    personal, session, brief = reach.agent(), session_for(reach, "sam"), reach.agent("sam", "--expires", "1s")
    call = session.call("refund_order", REFUND)
    assert personal.get("/tools").http == 200
    time.sleep(1.1)
    assert (session.get("/tools").http, brief.get("/tools").http) == (401, 401)
    reach.person("fiona").review(call)
    assert personal.wait(call)["status"] == "succeeded"


def test_a_call_belongs_to_its_agent_and_user(reach, target):
    reach.apply(shop(target))
    reach.apply("shop", id="other")
    call = reach.agent().call("refund_order", REFUND)
    for stranger in (reach.agent("sue"), reach.agent("sam", agent="other")):
        assert stranger.get(f"/calls/{call['id']}").http == 404
        assert stranger.post(f"/calls/{call['id']}/cancel", {}).http == 404
        assert stranger.get("/calls")["calls"] == []
    assert reach.agent().status(call) == "pending_approval"


def test_keys_are_stored_hashed(reach, target):
    reach.apply(shop(target))
    key = reach.agent().key
    stored = str([reach.sql(f"SELECT * FROM accounts_{table}") for table in ("key", "historicalkey")])
    listed = reach.run("key", "list")
    assert key[:19] in stored and key[:19] in listed
    assert key[20:] not in stored + listed + str(reach.events())


def test_closed_and_pilot_probes(reach, target):
    reach.apply(shop(target, exposure="pilot"))
    ordinary, pilot = reach.agent(), reach.agent("sam", "--pilot")
    assert (ordinary.call("get_order", ORDER).refusal, ordinary.tools()) == ((403, "policy_denied"), {})
    assert pilot.call("get_order", ORDER).http == 200
    reach.apply(shop(target, exposure="closed"))
    assert pilot.call("get_order", ORDER).refusal == (403, "policy_denied")
