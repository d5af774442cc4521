"""Two servers and two workers, on PostgreSQL and a broker, behave as one."""

import time
from functools import partial
from itertools import cycle, islice

import pytest

from harness.blank import database_for
from harness.clients import Agent, Person, together
from harness.installation import Installation
from harness.oauth import Provider
from harness.programs import free_port
from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, shop
from harness.target import Target


@pytest.fixture
def cluster(tmp_path, postgres, broker):
    site = Installation(tmp_path, REACH_BROKER_URL=broker.url, **database_for(tmp_path, postgres))
    yield site
    site.stop()


def test_limits_breaker_cache_tokens_and_approvals(cluster, target):
    cluster.add_user("sam", "--group", "support")
    cluster.add_user("fiona", "--group", "finance")
    target.answer("GET /orders/down", 500)
    target.routes["GET /orders/kept"] = lambda request: time.sleep(0.5) or request.reply(200, {})
    with Target() as guarded:
        provider = Provider(guarded)
        oauth = provider.probe({"refresh_token": "refresh-0"})
        cluster.write(
            shop(target, get_order(name="limited"), id="limited", rate_limit="5/m"),
            shop(target, get_order(name="failing"), id="failing"),
            shop(
                target, get_order(name="cached"), direct_write(name="clearing"), id="cached", cache_ttl="5m"
            ),
            oauth | {"actions": [get_order(), refund_order()]},
        )
        for role in ("worker", "worker", "scheduler"):
            cluster.spawn(role)
        cluster.serve()
        cluster.serve(port=(port := free_port()))
        one = cluster.agent()
        two = Agent(f"http://127.0.0.1:{port}", one.key)

        def on_both(count, *call):
            return together(*(partial(agent.call, *call) for agent in islice(cycle([one, two]), count)))

        assert sorted(call.http for call in on_both(12, "limited", ORDER)) == [200] * 5 + [429] * 7

        assert {one.call("failing", {"order_id": "down"}).http for _ in range(5)} == {502}
        assert two.call("failing", ORDER).refusal == (503, "circuit_open")

        assert sum(call["cached"] for call in on_both(6, "cached", {"order_id": "kept"})) == 5
        one.result("clearing", REFUND)
        assert not two.call("cached", {"order_id": "kept"})["cached"]

        assert ({call.http for call in on_both(8, "get_order", ORDER)}, len(provider.issued)) == ({200}, 1)

        fionas = [Person(agent.url, "fiona") for agent in (one, two)]
        for amount in range(1, 7):
            call, twin = on_both(2, "refund_order", REFUND | {"amount": amount})
            votes = together(*(partial(fiona.review, call) for fiona in fionas))
            assert (twin["id"], sorted(vote.http for vote in votes)) == (call["id"], [200, 409])
            assert two.wait(call)["status"] == "succeeded"
        refunds = [write.json["amount"] for write in guarded.writes if write.path != "/token"]
        assert (refunds, len(provider.issued)) == ([1, 2, 3, 4, 5, 6], 1)
    assert "OK" in cluster.run("audit", "verify")
