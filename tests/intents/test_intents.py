"""Words to calls, against an endpoint that answers from a script."""

import json
import os

import pytest

from harness.blank import database_for
from harness.installation import Installation
from harness.shop import get_order, refund_order, shop
from harness.target import Target

KEY = "sk-the-model-key"


class Script(Target):
    def __init__(self):
        super().__init__()
        self.lines = []

    def play(self, *lines):
        self.received.clear()
        self.lines, self.routes["POST"] = list(lines), self._next

    def _next(self, request):
        line = self.lines.pop(0)
        message = {"content": line if isinstance(line, str) else json.dumps(line)}
        request.reply(
            200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
        )


def values(confidence=0.9, **params):
    return {"params": {name: {"value": value, "confidence": confidence} for name, value in params.items()}}


OPERATION, REFUNDING = {"kind": "operation"}, {"action": "refund_order"}


@pytest.fixture(scope="module")
def stage(tmp_path_factory, request):
    with Script() as model, Target() as target:
        variables = {"REACH_LLM_URL": f"{model.url}/v1", "REACH_LLM_MODEL": "m", "REACH_LLM_KEY": KEY}
        postgres = request.getfixturevalue("postgres") if os.environ.get("DATABASE_URL") else None
        folder = tmp_path_factory.mktemp("intents")
        installation = Installation(
            folder, REACH_LLM_TIMEOUT="2s", **variables, **database_for(folder, postgres)
        )
        installation.add_user("sam", "--group", "support")
        installation.add_user("fiona", "--group", "finance")
        hidden = refund_order(name="refund_everything", allow=["group:finance"])
        installation.apply(
            shop(target, get_order(), refund_order(auto_when="params.amount < 50", examples=["退款"]), hidden)
        )
        installation.serve()
        yield installation, installation.agent(), model, target
        installation.stop()
        assert "Traceback" not in installation.log.read_text()


@pytest.fixture
def play(stage):
    stage[3].received.clear()
    return stage


def test_one_trace_runs_from_the_words_to_the_answer(play):
    installation, agent, model, _ = play
    model.play({"kind": "query"}, {"action": "get_order"}, values(order_id="7", note=None))

    answer = agent.post("/intents", {"text": "Show order seven", "execute": True})

    assert (answer["kind"], answer["status"], answer["calls"][0]["result"]) == (
        "query",
        "done",
        {"path": "/orders/7"},
    )
    assert answer["usage"] == {"prompt_tokens": 30, "completion_tokens": 6}
    assert model.received[0].headers["Authorization"] == f"Bearer {KEY}"
    story = [event for event in installation.events() if event["trace_id"] == answer["trace_id"]]
    asked = ["model.requested", "model.answered"] * 3
    assert [e["kind"] for e in story] == [
        "intent.received",
        *asked,
        "call.running",
        "call.succeeded",
        "intent.answered",
    ]
    assert story[0]["body"]["utterance"] == "Show order seven"


@pytest.mark.parametrize("amount", [(None, 1), (45, 1), (11, 0.3), ("eleven", 1)])
def test_a_missing_invented_unsure_or_invalid_value_is_asked_for(play, amount):
    _, agent, model, target = play
    guess = values(order_id="11")
    guess["params"]["amount"] = dict(zip(("value", "confidence"), amount, strict=True))
    model.play(OPERATION, REFUNDING, guess)

    answer = agent.post("/intents", {"text": "Refund order 11", "execute": True})

    assert answer["clarification"]["params"] == {"order_id": "11", "amount": None}
    assert (answer["status"], answer["calls"], target.received) == ("needs_clarification", [], [])


def test_a_reply_continues_and_what_was_shown_runs_once(play):
    _, agent, model, target = play
    model.play(OPERATION, REFUNDING, values(order_id="12"), values(order_id="12", amount=30))
    first = agent.post("/intents", {"text": "给订单12退款"})
    assert first["clarification"]["question"].startswith("请问")

    shown = agent.post("/intents", {"text": "三十元", "continues": first["id"]})
    assert (shown["status"], shown["calls"][0]["decision"], target.received) == ("ready", "allow", [])

    for _ in range(2):
        assert agent.post("/intents", {"continues": first["id"], "execute": True})["status"] == "done"
    assert [request.json for request in target.writes] == [{"amount": 30}]


def test_steps_pass_results_stop_at_an_approval_and_go_on_in_another_session(play):
    installation, agent, model, target = play
    target.answer("GET /orders/13", 200, {"paid": 640})
    agent.client.put("/notes/lunch", json={"value": "noodles at noon"})
    plan = {"kind": "multi_step", "steps": ["get order 13", "refund order 13 in full", "get order 13"]}
    reading = [{"action": "get_order"}, values(order_id="13")]
    model.play(plan, *reading, REFUNDING, values(order_id="13", amount=640), *reading)

    held = agent.post("/intents", {"text": "Refund all of order 13 and check it", "execute": True})
    prompt = model.received[-1].body.decode()
    assert (held["status"], len(held["calls"]), "640" in prompt, "noodles" in prompt) == (
        "waiting",
        2,
        True,
        False,
    )
    assert installation.agent("fiona").post("/intents", {"continues": held["id"]}).http == 404

    installation.person("fiona").review(held["calls"][1])
    agent.wait(held["calls"][1])
    done = installation.agent().post("/intents", {"continues": held["id"], "execute": True})
    assert [call["status"] for call in done["calls"]] == ["succeeded"] * 3
    assert len(target.writes) == 1


def test_same_as_last_time_fills_in_and_is_confirmed(play):
    _, agent, model, _ = play
    agent.result("refund_order", {"order_id": "14", "amount": 21})
    model.play(OPERATION, REFUNDING, values(order_id="15", amount=None))

    [call] = agent.post("/intents", {"text": "Refund order 15, same as last time", "execute": True})["calls"]

    assert (call["params"], call["remembered"]) == ({"order_id": "15", "amount": 21}, ["amount"])
    assert call["status"] == "pending_approval"


def test_a_model_that_misbehaves_runs_nothing(play):
    installation, agent, model, target = play

    def ask():
        answer = agent.post("/intents", {"text": "Refund 16 on order 16", "execute": True})
        assert KEY not in answer.text
        return answer.refusal

    model.play(OPERATION, {"action": "refund_everything"})
    assert ask() == (404, "unknown_action")
    model.play({"kind": "query"}, REFUNDING)
    assert ask() == (404, "unknown_action")
    for nonsense in ("I like trains", {"kind": "multi_step", "steps": ["refund"] * 6}):
        model.play(nonsense)
        assert ask() == (502, "model_error")
    model.answer("POST", 401, {"error": f"bad key {KEY}"})
    assert ask() == (502, "model_error")
    model.hang("POST")
    assert ask() == (504, "timeout")
    assert not target.received
    assert (
        KEY not in installation.log.read_text() + (installation.folder / "logs/reach-audit.log").read_text()
    )


def test_without_a_model_the_answer_is_the_candidates(reach, target, monkeypatch):
    reach.apply(shop(target))
    agent = reach.agent()
    answer = agent.post("/intents", {"text": "refund an order", "execute": True})
    assert (answer["status"], answer["candidates"][0]["name"]) == ("no_model", "refund_order")

    assert "REACH_KEY" in reach.attempt("ask", "refund an order").stderr
    monkeypatch.setenv("REACH_KEY", agent.key)
    assert "REACH_LLM_URL" in reach.run("ask", "refund an order")


def test_a_model_that_refuses_a_temperature_is_asked_without_and_a_refusal_is_explained(play):
    installation, agent, model, _ = play
    model.play({"kind": "query"}, {"action": "get_order"}, values(order_id="7"))
    refusal = {
        "error": {"message": "Unsupported value: 'temperature' does not support 0", "param": "temperature"}
    }
    model.routes["POST"] = lambda r: r.reply(400, refusal) if "temperature" in r.seen.json else model._next(r)
    assert agent.post("/intents", {"text": "Get order 7"})["status"] == "ready"
    assert len(model.received) == 4
    model.answer("POST", 401, {"error": {"message": f"Incorrect API key provided: {KEY}, sk-th****-key"}})
    assert "Incorrect" not in agent.post("/intents", {"text": "Get order 7"}).text
    recorded = installation.run("audit", "export")
    assert "Incorrect API key provided" in recorded and "sk-th" not in recorded + installation.log.read_text()


def test_thinking_a_list_of_parts_and_a_refused_format_do_not_spoil_an_answer(play):
    _, agent, model, _ = play
    replies = [
        (429, {}),
        (200, '<think>Is it {"kind": "operation"}? No.</think>{"kind": "query"}'),
        (400, {"error": {"message": "response_format json_schema is not supported"}}),
        (200, [{"type": "text", "text": '{"action": "get_order"}'}]),
        (200, json.dumps(values(order_id="7", note=None))),
    ]

    def reply(request):
        status, content = replies.pop(0)
        body = {"choices": [{"message": {"content": content}}]} if status == 200 else content
        request.reply(status, body, {"Retry-After": "0"})

    model.routes["POST"] = reply
    answer = agent.post("/intents", {"text": "Show order 7", "execute": True})
    assert (answer.http, answer["status"], replies) == (200, "done", [])
