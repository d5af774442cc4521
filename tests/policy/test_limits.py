"""Rate limits, suspension, the breaker, the cache and slow calls."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.clients import together
from harness.programs import eventually
from harness.shop import ORDER, REFUND, SNAPSHOT, direct_write, get_order, keep_accounts, refund_order, shop


def end_pause(reach):
    reach.sql("UPDATE gateway_probehealth SET trial_at = closed_at WHERE trial_at IS NOT NULL")


def test_a_limit_says_when_to_come_back_and_uses_up_no_key(reach, target):
    reach.apply(shop(target, rate_limit="2/2s"))
    agent = reach.agent()
    assert {agent.call("get_order", ORDER, dry_run=True)["decision"] for _ in range(3)} == {"allow"}
    *passed, refused = (agent.call("get_order", ORDER, key=f"k{n}") for n in range(3))
    assert ([call.http for call in passed], refused.refusal) == ([200, 200], (429, "rate_limited"))
    assert reach.events()[-1]["body"]["error"]["code"] == "rate_limited"
    time.sleep(int(refused.headers["Retry-After"]))
    assert agent.call("get_order", ORDER, key="k2").http == 200


def test_the_user_s_limit_bounds_requests_for_approval_too(reach, target):
    reach.apply(shop(target, user_rate_limit="2/m"))
    assert [reach.agent().call("refund_order", REFUND | {"amount": n}).http for n in (1, 2, 3)] == [
        202,
        202,
        429,
    ]
    assert reach.agent("sue").call("refund_order", REFUND).http == 202


def test_a_slow_target_takes_only_its_share(reach, target):
    target.hang("GET /orders/7")
    reach.apply(
        shop(target, max_in_flight=2, timeout="2s"), shop(target, get_order(name="other"), id="other")
    )
    agent = reach.agent()
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(agent.call, "get_order", ORDER)
        eventually(lambda: len(target.received) == 2)
        assert agent.call("get_order", ORDER)["error"]["details"]["reason"] == "busy"
        assert agent.call("other", {"order_id": "8"}).http == 200


def test_an_agent_that_keeps_being_refused_is_suspended_for_that_user(reach, target):
    reach.write_policy(suspend_after=None)
    reach.apply(shop(target))
    agent = reach.agent()
    for _ in range(29):
        agent.call("drop_tables")
    assert agent.call("get_order", ORDER).http == 200
    agent.call("get_order", {"order_id": ".."})
    refused = reach.agent().call("get_order", ORDER)
    assert (refused["error"]["details"]["reason"], int(refused.headers["Retry-After"]) > 290) == (
        "suspended",
        True,
    )
    assert reach.agent("sue").call("get_order", ORDER).http == 200
    [(row,)] = reach.sql("SELECT max(id) FROM gateway_suspension")
    assert "Lift" in reach.person("admin").read(f"/admin/gateway/suspension/{row}/change/")
    reach.person("admin").post(f"/admin/gateway/suspension/{row}/do/lift/")
    assert agent.call("get_order", ORDER).http == 200


def test_the_breaker_opens_on_the_target_s_faults_and_lets_one_trial_through(reach, target):
    target.answer("GET /orders/wrong", 404)
    target.answer("GET /orders/7", 200, {"errcode": 310000})
    reach.apply(shop(target, cache_ttl="5m", response={"ok_when": "!has(body.errcode)"}))
    agent = reach.agent()
    assert {agent.call("get_order", {"order_id": "wrong"}).http for _ in range(20)} == {502}
    # 9 of 29 is over 30%.
    assert [agent.call("get_order", ORDER).http for _ in range(10)] == [502] * 9 + [503]
    assert "The breaker of shop opened" in reach.person("admin").read("/admin/")

    end_pause(reach)
    calls = together(*(partial(agent.call, "get_order", ORDER | {"note": str(n)}) for n in range(5)))
    assert sorted(call.http for call in calls) == [502, 503, 503, 503, 503]
    assert agent.call("get_order", ORDER).headers["Retry-After"] in ("29", "30")
    end_pause(reach)
    assert [agent.call("get_order", {"order_id": name}).http for name in ("8", "7", "9")] == [200, 502, 200]


def test_an_approved_call_waits_for_a_limit_and_for_the_breaker(reach, target):
    reach.apply(shop(target, rate_limit="1/2s"))
    agent, admin, page = reach.agent(), reach.person("admin"), reach.page_of("probe", "shop")
    admin.post(f"{page}../do/trip/")
    assert agent.call("get_order", ORDER).refusal == (503, "circuit_open")
    calls = [agent.call("refund_order", REFUND | {"amount": n}) for n in (1, 2)]
    for call in calls:
        reach.person("fiona").review(call)
        eventually(lambda call=call: reach.events_of(call)[-1]["kind"] == "call.deferred")
    assert target.received == []
    admin.post(f"{page}../do/reset/")
    assert [agent.wait(call)["status"] for call in calls] == ["succeeded"] * 2
    assert len(target.writes) == 2


def test_a_health_check_rather_than_an_approved_write_is_the_trial(reach, target):
    target.answer("GET /orders/7", 500)
    reach.apply(shop(target))
    agent = reach.agent()
    assert [agent.call("get_order", ORDER).http for _ in range(6)][-2:] == [502, 503]
    end_pause(reach)
    call = agent.call("refund_order", REFUND)
    reach.person("fiona").review(call)
    assert agent.wait(call)["status"] == "succeeded"
    assert [request.path for request in target.received[5:]] == ["/orders", "/orders/7/refunds"]


def test_the_cache_is_per_user_authorised_audited_and_cleared_by_writes(reach, target):
    keep_accounts(target)
    reads = shop(target, get_order(), cache_ttl="5m")
    writes = shop(target, direct_write(snapshot=SNAPSHOT), id="till")
    reach.apply(reads, writes)
    agent = reach.agent()
    first, hit, sues = (who.call("get_order", ORDER) for who in (agent, agent, reach.agent("sue")))
    assert ([call["cached"] for call in (first, hit, sues)], len(target.received)) == (
        [False, True, False],
        2,
    )
    assert (hit["result"], reach.events_of(hit)[0]["body"]["cached_from"]) == (first["result"], first["id"])

    write = agent.call("refund_order", REFUND)
    assert [side["refunded"] for side in reach.snapshots(write)] == [0, 100]
    assert agent.result("get_order", ORDER)["refunded"] == 100
    reach.apply(reads | {"allow": []}, writes)
    assert agent.call("get_order", ORDER).http == 403


def test_entries_expire_and_reads_that_needed_approval_are_not_kept(reach, target):
    reach.apply(
        shop(
            target, get_order(), get_order(name="export", risk=["export"], cache_ttl="5m"), cache_ttl="500ms"
        )
    )
    agent = reach.agent()
    for _ in range(2):
        assert agent.call("get_order", ORDER)["cached"] is False
        call = agent.call("export", ORDER)
        reach.person("fiona").review(call)
        assert agent.wait(call)["cached"] is False
        time.sleep(0.5)
    assert len(target.received) == 4


def test_concurrent_reads_share_one_request(reach, target):
    target.routes["GET"] = lambda request: time.sleep(1) or request.reply(200, {"n": 1})
    reach.apply(shop(target, cache_ttl="5m"))
    calls = together(*[partial(reach.agent().call, "get_order", ORDER)] * 6)
    assert ([call["result"] for call in calls], len(target.received)) == ([{"n": 1}] * 6, 1)
    assert sum(call["cached"] for call in calls) == 5


def test_a_slow_action_runs_on_a_worker_and_costs_are_measured(reach, target):
    reach.apply(shop(target, get_order(slow=True, cost={"tokens": 99}), refund_order()))
    agent = reach.agent()
    call = agent.call("get_order", ORDER)
    assert (call.http, reach.events_of(call)[1]["actor"]) == (200, "worker")
    assert "within 10m" in agent.tools()["get_order"]["description"]
    measured = eventually(lambda: agent.tools()["get_order"]["cost"].get("measured"))
    assert (measured["calls"], measured["result_bytes"]) == (1, len('{"path":"/orders/7"}'))


def test_an_unset_timeout_follows_the_latency(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    agent.result("get_order", ORDER)
    eventually(lambda: agent.tools()["get_order"]["cost"])
    target.hang("GET")
    # With a new key, since the first one's view of the action is remembered for a few seconds.
    assert "within 5s" in reach.agent().call("get_order", ORDER)["error"]["message"]
