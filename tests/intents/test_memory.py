import pytest

from harness.clients import Answer
from harness.programs import eventually
from harness.shop import ORDER, REFUND, direct_write, get_order, shop

pytestmark = pytest.mark.system


def new_user(reach):
    name = reach.new_user("--group", "support")
    return name, reach.agent(name)


def test_notes_are_bounded_and_end_with_their_session(reach, target):
    reach.apply(shop(target), memory=True)
    agent = reach.agent()

    def put(key, value):
        return agent.client.put(f"/notes/{key}", json={"value": value}).status_code

    assert {put(f"n{n}", {"n": n}) for n in range(50)} == {200}
    assert [put("more", 1), put("n1", "x" * 9000), put("a b", 1), put("n1", "再见")] == [400, 400, 400, 200]
    assert agent.get("/notes/n1")["value"] == agent.tool("reach_get_notes")["notes"]["n1"] == "再见"
    assert reach.agent().get("/notes/n1").http == 404

    reach.sql("UPDATE accounts_session SET expires_at = created_at")
    assert agent.get("/notes") == {"notes": {}}
    eventually(lambda: reach.sql("SELECT count(*) FROM gateway_note") == [(0,)])


def test_memory_is_recalled_by_its_owner_alone_and_can_be_deleted(reach, target):
    reach.apply(shop(target), memory=True)
    (_, agent), stranger = new_user(reach), reach.agent("sue")
    kept = agent.post("/memories", {"text": "Invoices go to the Leeds office"})
    agent.tool("reach_remember", {"text": "发票抬头是远山科技"})

    assert [m["id"] for m in agent.get("/memories", q="where do I send an invoice?")["memories"]] == [
        kept["id"]
    ]
    assert "远山" in agent.tool("reach_recall", {"query": "发票抬头"})["memories"][0]["text"]
    assert stranger.get("/memories", q="invoices")["memories"] == []
    assert stranger.client.delete(f"/memories/{kept['id']}").status_code == 404
    assert Answer(agent.client.delete(f"/memories/{kept['id']}")) == {"deleted": 1}
    assert len(agent.get("/memories")["memories"]) == 1


def test_a_successful_call_is_remembered_without_its_sensitive_fields(reach, target):
    reach.apply(shop(target, direct_write(sensitive=["note"]), get_order()))
    target.answer("GET", 404)
    _, agent = new_user(reach)
    agent.call("refund_order", REFUND | {"note": "card-4242"}, utterance="Refund 100 on order 7 to card-4242")
    agent.call("get_order", ORDER)
    reach.apply(shop(target, direct_write(), get_order()), memory=True)  # it was sensitive then

    answer = agent.get("/memories")
    assert [(m["action"], m["params"]) for m in answer["memories"]] == [("refund_order", REFUND)]
    assert "4242" not in answer.text
    agent.tool("reach_forget", {"id": answer["memories"][0]["id"]})
    assert agent.get("/memories")["memories"] == []


def test_a_write_built_on_memory_is_confirmed(reach, target):
    reach.apply(shop(target, direct_write()))
    name, agent = new_user(reach)
    agent.result("refund_order", REFUND)
    later, again = reach.agent(name), {"order_id": "8", "amount": 100}

    assert later.call("refund_order", again, utterance="Refund order 8").http == 422
    call = later.call("refund_order", again, utterance="订单8退款，跟上次一样")

    assert (call["status"], call["remembered"]) == ("pending_approval", ["amount"])
    reach.person(name).review(call)
    assert (later.wait(call)["status"], len(target.writes)) == ("succeeded", 2)


def test_an_agent_recalls_no_call_that_it_could_not_make(reach, target):
    reach.apply(shop(target, get_order()))
    name, agent = new_user(reach)
    agent.result("get_order", ORDER)
    reach.run("apply", reach.write(name="other.yaml", id="other"))
    assert reach.agent(name, agent="other").get("/memories")["memories"] == []
