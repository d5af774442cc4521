"""The REST API's shapes, and its answers to bad input."""

import json
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.clients import Agent, Answer, http, together
from harness.shop import ORDER, REFUND, direct_write, get_order, schema, shop


@pytest.fixture
def agent(reach, target):
    reach.apply(shop(target))
    return reach.agent()


def test_tools_carry_schema_level_and_cost(reach, target):
    reach.apply(shop(target, get_order(description="Look it up.", cost={"tokens": 50, "latency": "200ms"})))
    [tool] = reach.agent().tools().values()
    assert tool["description"].startswith("Look it up.")
    assert (tool["auth_level"], tool["cost"]["tokens"]) == (1, 50)
    assert tool["parameters"]["required"] == ["order_id"]


@pytest.mark.parametrize(
    ("params", "named"),
    [
        (ORDER, "amount"),
        (REFUND | {"amount": "100"}, "amount"),
        (REFUND | {"amount": True}, "amount"),
        (REFUND | {"amount": -1}, "amount"),
        (REFUND | {"amuont": 1}, "amuont"),
        (REFUND | {"note": "\ud800"}, "note"),
    ],
)
def test_parameters_are_validated_before_anything_else_happens(agent, target, params, named):
    answer = agent.call("refund_order", params, key="k")
    assert (answer.refusal, answer["error"]["details"]["params"]) == ((422, "invalid_params"), [named])
    assert agent.call("refund_order", REFUND, key="k").http == 202
    assert target.received == []


def test_bad_requests_get_a_clear_refusal(reach, agent):
    call = '{"action": "get_order", "params": {"order_id": %s}}'
    for body in [
        *("", "[]", "null", "{", b"\xff\xfe{", '{"action": ["x"]}', '{"action": "get_order", "params": []}'),
        *(call % value for value in ("NaN", "1e999", "9" * 5000, "[" * 65 + "]" * 65, "[" * 200_000)),
    ]:
        assert agent.post("/calls", body).refusal == (400, "bad_request"), body[:80]
    assert "dry_run" in agent.call("get_order", ORDER, dryrun=True)["error"]["message"]
    assert agent.call("get_order", {"order_id": "x" * 1_100_000}).refusal == (413, "too_large")
    assert Answer(agent.client.post("/calls", content=iter([b" " * 600_000] * 2))).refusal == (
        413,
        "too_large",
    )
    assert Answer(agent.client.post("/calls", data={"action": "x"})).refusal == (400, "bad_request")
    for query in ({"status": "x"}, {"cursor": "x"}, {"updated_since": "0001-01-01T00:00+23:00"}, {"a": "\0"}):
        assert agent.get("/calls", **query).refusal == (400, "bad_request"), query
    assert agent.get("/calls/7").refusal == agent.get("/calls/").refusal == (404, "not_found")
    assert Agent(reach.url, "reach_pk_wrong").get("/tools").refusal == (401, "unauthenticated")
    assert Answer(http(reach.url).get("/api/v1/tools")).refusal == (401, "unauthenticated")


TEXT = st.text(st.characters(), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.fixed_dictionaries(
        {
            "action": st.sampled_from(["get_order", "refund_order"]),
            "params": st.fixed_dictionaries({"order_id": TEXT}, optional={"amount": VALUES, "note": TEXT}),
        },
        optional={"reason": TEXT, "utterance": VALUES, "metadata": VALUES},
    )
)
def test_no_body_produces_a_500(agent, body):
    assert agent.post("/calls", body).http < 500


def test_a_dry_run_checks_everything_and_sends_nothing(agent, target):
    asked = [("get_order", ORDER), ("refund_order", REFUND), ("get_order", {"order_id": ".."})]
    answers = [agent.call(action, params, dry_run=True) for action, params in asked]
    assert [(answer["decision"], answer.refusal) for answer in answers] == [
        ("allow", (200, None)),
        ("pending_approval", (200, None)),
        ("deny", (200, "out_of_bounds")),
    ]
    assert (target.received, agent.get("/calls")["calls"]) == ([], [])


def test_trace_and_metadata_travel_with_the_call(reach, agent, target):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    body = {"action": "get_order", "params": ORDER, "metadata": {"ticket": 9}}
    call = agent.post("/calls", body, {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    assert (call["trace_id"], call["metadata"]) == (trace, {"ticket": 9})
    assert trace in target.received[0].headers["traceparent"]
    asked = reach.events_of(call)[0]["body"]
    assert (asked["metadata"], asked["target"]) == ({"ticket": 9}, f"GET {target.url}/orders/7")
    assert len(agent.post("/calls", body, {"traceparent": "junk"})["trace_id"]) == 32


def test_concurrent_writes_under_one_key_send_one_request(reach, target):
    reach.apply(shop(target, direct_write()))
    agent = reach.agent()
    calls = together(*[partial(agent.call, "refund_order", REFUND, key="k")] * 8)
    assert (len({call["id"] for call in calls}), len(target.writes)) == (1, 1)
    assert reach.agent("sue").call("refund_order", REFUND, key="k")["id"] != calls[0]["id"]
    assert agent.call("refund_order", REFUND)["id"] != calls[0]["id"]  # no dedupe window without a risk


def test_numbers_keep_every_digit(reach, target):
    numbers = '{"id":9007199254740993,"amount":12345678901234567.89}'
    target.answer("POST", 200, numbers.encode())
    reach.apply(shop(target, direct_write(path="/orders", parameters=schema(id="integer", amount="number"))))
    answer = reach.agent().post("/calls", f'{{"action": "refund_order", "params": {numbers}}}')
    assert (target.writes[0].body.decode(), answer.text.count(numbers)) == (numbers, 2)
    assert "12345678901234567.89" in reach.run("trace", "--request-id", answer["id"])


def test_calls_are_listed_in_pages(agent):
    made = [agent.call("get_order", ORDER)["id"] for _ in range(3)]
    last = agent.call("refund_order", REFUND)
    first = agent.get("/calls", status="succeeded", limit=2)
    second = agent.get("/calls", status="succeeded", limit=2, cursor=first["next"])
    assert ([call["id"] for call in first["calls"] + second["calls"]], second["next"]) == (made[::-1], None)
    assert [call["id"] for call in agent.get("/calls", updated_since=last["created_at"])["calls"]] == [
        last["id"]
    ]


def test_docs_and_health_need_no_key(reach):
    client = http(reach.url)
    assert client.get("/healthz").json() == {"status": "ok"}
    assert "//cdn" not in client.get("/api/docs").text
    assert "/api/v1/calls/{id}" in json.loads(client.get("/api/schema?format=json").text)["paths"]
    assert "Warning" not in reach.new_log and "Error" not in reach.new_log
