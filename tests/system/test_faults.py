"""The promises hold while things die. REACH_TEST_FAULTS=full runs it at length; REACH_TEST_SEED reorders it."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from harness.blank import database_for
from harness.faults import FaultInjector
from harness.installation import Installation
from harness.programs import Postgres, Redis, eventually
from harness.tcp_proxy import TcpProxy
from harness.workload import PAID, PLAN, Workload, plan

IS_FULL = os.environ.get("REACH_TEST_FAULTS") == "full"
CALLS_A_FAULT = len(PLAN) * (5 if IS_FULL else 2)
pytestmark = pytest.mark.system


@pytest.fixture(params=["embedded", "postgresql and redis"])
def injector(request, tmp_path, target):
    servers = {} if request.param == "embedded" else {"postgres": Postgres(fsync=True), "redis": Redis()}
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
    workload = Workload(site, target, observer.sql)
    return FaultInjector(site, workload, seed=int(os.environ.get("REACH_TEST_SEED", 1)), **servers)


def test_no_write_arrives_twice_unrecorded_or_unapproved(injector):
    work, faults = injector.workload, injector.faults * (1 if not IS_FULL else 28 if injector.postgres else 4)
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
