import pytest

from harness.programs import eventually
from harness.shop import get_order, refund_order, shop


def catalogue(target):
    return shop(
        target,
        get_order(description="Look up one order, with its status.", examples=["where is my parcel"]),
        refund_order(description="Return money to a customer."),
        get_order(name="get_stock", description="查询商品的库存数量"),
        get_order(name="get_salary", description="Look up a salary.", allow=["group:finance"]),
    )


def found(agent, words, **query):
    return [tool["name"] for tool in agent.get("/tools", q=words, **query)["tools"]]


def test_search_without_a_model_covers_only_what_the_session_may_call(reach, target):
    reach.apply(catalogue(target))
    agent = reach.agent()

    assert found(agent, "refunding orders", limit=1) == ["refund_order"]
    assert found(agent, "my parcels") == ["get_order"]
    assert found(agent, "帮我看看这个还有没有库存") == ["get_stock"]
    assert found(agent, "salary") == found(agent, "play some jazz") == []
    assert "No such capability" in agent.tool("reach_search_tools", {"query": "play jazz"})["message"]
    assert "lexical only" in reach.run("doctor")

    reach.apply(shop(target, get_order(description="Play jazz.")))
    assert found(agent, "play some jazz") == ["get_order"]


def test_vectors_from_an_endpoint_are_stored_and_made_again_only_on_change(installation, target):
    def embed(request):
        texts = request.seen.json["input"]
        rows = [[float("money" in t or "reimburse" in t), float("status" in t), 0.1] for t in texts]
        # Gemini leaves out an index of 0, and DashScope takes at most 10 texts.
        data = [{"embedding": row} | ({"index": n} if n else {}) for n, row in enumerate(rows)]
        request.reply(400 if len(texts) > 10 else 200, {"data": data[::-1]})

    def embedded():
        texts = [text for request in target.writes for text in request.json["input"]]
        target.received.clear()
        return texts

    target.routes["POST /v1/embeddings"] = embed
    installation.variables |= {"REACH_EMBEDDING_URL": f"{target.url}/v1", "REACH_EMBEDDING_MODEL": "mine"}
    installation.add_user("sam", "--group", "support")
    probe = catalogue(target)
    probe["actions"] += [get_order(name=f"other_{n}", description=f"Other {n}.") for n in range(6)]
    installation.apply(probe)
    installation.serve()
    agent = installation.agent()

    assert agent.call("get_order", {"order_id": "7"}).http == 200
    assert embedded() == []
    assert found(agent, "reimburse")[0] == "refund_order"
    assert "Return money to a customer." in embedded()

    probe["actions"][2]["description"] = "Count what is left."
    installation.apply(probe)
    found(agent, "reimburse")
    assert all("Count what is left." in text or text == "reimburse" for text in embedded())

    target.answer("POST /v1/embeddings", 500)
    assert found(agent, "refund") == ["refund_order"]


@pytest.mark.system
def test_the_default_model_finds_by_meaning_across_languages(installation, target, tmp_path):
    from harness.onnx_model import model_in

    (folder := tmp_path / "model").mkdir()
    try:
        installation.variables["REACH_EMBEDDING_MODEL"] = model_in(folder)
    except OSError:
        pytest.skip("The embedding model cannot be downloaded here.")
    installation.apply(catalogue(target))
    installation.add_user("sam", "--group", "support")
    installation.serve()
    agent = installation.agent()
    eventually(lambda: found(agent, "reimburse the buyer")[:1] == ["refund_order"], timeout=90)
    assert found(agent, "把钱退给顾客")[0] == "refund_order"
    assert (
        found(agent, "还有多少库存")[0]
        == found(agent, "how many goods are in the inventory?")[0]
        == "get_stock"
    )
    assert found(agent, "who won the football yesterday?") == []
