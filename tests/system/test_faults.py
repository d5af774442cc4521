"""The promises hold while things die. REACH_TEST_FAULTS=full runs it at length; REACH_TEST_SEED reorders it."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from harness.blank import database_for
from harness.faults import FaultInjector
from harness.installation import Installation
from harness.plan_workload import PlanWorkload
from harness.programs import Postgres, Redis, eventually
from harness.tcp_proxy import TcpProxy
from harness.workload import PAID, PLAN, Workload, plan

IS_FULL = os.environ.get("REACH_TEST_FAULTS") == "full"
CALLS_A_FAULT = len(PLAN) * (5 if IS_FULL else 2)
pytestmark = pytest.mark.system


def injector_for(request, tmp_path, target, workload, *, is_embedded):
    servers = {} if is_embedded else {"postgres": Postgres(fsync=True), "redis": Redis()}
    variables = (
        database_for(tmp_path, servers["postgres"]) | {"REACH_BROKER_URL": servers["redis"].url}
        if servers
        else database_for(tmp_path)
    )
    observer = Installation(tmp_path, **variables)
    if servers:
        servers["proxy"] = proxy = TcpProxy(port := servers["postgres"].port)
        variables["DATABASE_URL"] = variables["DATABASE_URL"].replace(f":{port}/", f":{proxy.port}/")
    site = Installation(tmp_path, **variables)
    for end in [*(server.remove for server in servers.values()), site.stop]:
        request.addfinalizer(end)
    seed = int(os.environ.get("REACH_TEST_SEED", 1))
    return FaultInjector(site, workload(site, target, observer.sql), seed=seed, **servers)


@pytest.fixture(params=["embedded", "postgresql and redis"])
def injector(request, tmp_path, target):
    return injector_for(request, tmp_path, target, Workload, is_embedded=request.param == "embedded")


def test_each_plan_ends_as_its_status_says(request, tmp_path, target):
    injector = injector_for(request, tmp_path, target, PlanWorkload, is_embedded=False)
    work, faults = injector.workload, [injector.kill_worker, injector.kill_server, injector.empty_broker]
    if IS_FULL:
        faults = [
            one for one in injector.faults if one not in (injector.hang_receivers, injector.verify_log)
        ] * 10
    injector.random.shuffle(faults)
    work.begin()
    with ThreadPoolExecutor(60) as agents:
        asking = []
        for turn, fault in enumerate(faults):
            asking += [agents.submit(work.ask, number) for number in range(10 * turn, 10 * turn + 10)]
            injector.strike(fault)
            for earlier in asking[:-50]:
                earlier.result()
        for one in asking:
            one.result()
    ends = Counter(ended["status"] for ended in work.plans.values())
    print(f"\n{len(work.plans)} plans, {dict(injector.suffered)}: {dict(ends)}; {len(work.received)} arrived")
    assert set(work.received.values()) == {1}
    for number, ended in work.plans.items():
        standing, made = (
            work.standing(number),
            [one for one in ended["steps"] if one["status"] == "succeeded"],
        )
        assert standing == [f"{number}.{position}" for position in range(len(made))], ended
        assert len(standing) in {"succeeded": [3], "stopped": [1, 2]}.get(ended["status"], [0]), ended
        assert ended["status"] != "stopped" or ended["error"]["details"]["remaining"] == [
            one["id"] for one in made
        ]
    assert {"succeeded", "rolled_back", "stopped"} <= ends.keys()
    assert "OK" in injector.site.run("audit", "verify")


def test_no_write_arrives_twice_unrecorded_or_unapproved(injector):
    work, faults = injector.workload, injector.faults * (1 if not IS_FULL else 25 if injector.postgres else 4)
    injector.random.shuffle(faults)
    work.begin()
    met = {}
    with ThreadPoolExecutor(16) as agents:  # enough that commits are shared when the kill comes
        for turn, fault in enumerate(faults):
            numbers = range(len(PLAN) + turn * CALLS_A_FAULT, len(PLAN) + (turn + 1) * CALLS_A_FAULT)
            met |= dict.fromkeys(numbers, fault.__name__)
            writing = agents.map(work.write, numbers)
            injector.strike(fault)
            list(writing)

    unfinished = "SELECT id FROM gateway_call WHERE status IN ('pending_approval', 'queued', 'running')"
    eventually(lambda: not work.sql(unfinished), timeout=180)
    stored = {UUID(str(key)): status for key, status in work.sql("SELECT id, status FROM gateway_call")}
    ends = {number: stored[UUID(call["id"])] for number, call in work.calls.items()}
    arrived = Counter(arrival["number"] for arrival in work.arrivals)
    print(
        f"\n{len(ends)} calls, {dict(injector.suffered)}: {dict(Counter(ends.values()))}; {len(arrived)} arrived"
    )

    assert set(arrived.values()) == {1}
    for arrival in work.arrivals:
        way = plan(abs(arrival["number"]))
        assert "call.running" in arrival["events"] and way != "deny", arrival
        assert way not in ("approve", "standing") or "call.reviewed" in arrival["events"], arrival
        assert arrival["approved"] or (way != "approve" and arrival["number"] > 0), arrival
    for number, end in ends.items():
        way, capped = plan(abs(number)), {"denied", "rejected"}
        stopped = {"deny": {"rejected"}, "fact": capped, "total": capped}.get(way, set())
        if end == "unknown" and way in ("direct", "total"):  # these have ended before the next fault
            assert met[number] != "stop_everything", number
            assert met[number] != "end_connections" or number in arrived, number
        assert end in ({"succeeded", "unknown"} if number in arrived else {"failed", "unknown"} | stopped), (
            number
        )
    assert max(work.refunded.values()) == PAID
    assert max(Counter(n // len(PLAN) for n in arrived if n > 0 and plan(n) == "total").values()) == PAID
    assert work.sql("SELECT count(*) FROM gateway_call WHERE write AND undoes_id IS NULL") == [
        (len(faults) * CALLS_A_FAULT + 1,)
    ]
    assert Counter(ends.values())["succeeded"] > len(ends) / 2
    eventually(lambda: work.unfinished <= work.told.keys(), timeout=120)
    print(f"{len(work.unfinished)} events owed, {sum(map(len, work.told.values()))} received")
    assert all(
        stored[UUID(call_id)] in work.told[call_id] or "unknown" in work.told[call_id]
        for call_id in work.unfinished
    )
    assert "OK" in injector.site.run("audit", "verify")
