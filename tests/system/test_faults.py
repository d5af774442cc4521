"""The promises hold while things die. REACH_TEST_FAULTS=full runs it at length; REACH_TEST_SEED reorders it."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.blank import database_for
from harness.faults import FaultInjector, patiently
from harness.installation import Installation
from harness.programs import Postgres, Redis, eventually

ROUNDS = 10 if os.environ.get("REACH_TEST_FAULTS") == "full" else 1
CALLS_A_FAULT = 21
pytestmark = pytest.mark.system


@pytest.fixture(params=["embedded", "postgresql and redis"])
def injector(request, tmp_path, target):
    servers = {} if request.param == "embedded" else {"postgres": Postgres(fsync=True), "redis": Redis()}
    variables = (
        {"DATABASE_URL": servers["postgres"].new_database(), "REACH_BROKER_URL": servers["redis"].url}
        if servers
        else database_for(tmp_path)
    )
    site = Installation(tmp_path, **variables)
    for end in [*(server.remove for server in servers.values()), site.stop]:
        request.addfinalizer(end)
    return FaultInjector(site, target, seed=int(os.environ.get("REACH_TEST_SEED", 1)), **servers)


def test_no_write_arrives_twice_unrecorded_or_unapproved(injector):
    faults = injector.faults * ROUNDS
    injector.random.shuffle(faults)
    with ThreadPoolExecutor(4) as agents:
        for turn, fault in enumerate(faults):
            numbers = range(turn * CALLS_A_FAULT + 1, (turn + 1) * CALLS_A_FAULT + 1)
            writing = agents.map(injector.write, numbers)
            injector.strike(fault)
            list(writing)

    unfinished = "SELECT id FROM gateway_call WHERE status IN ('pending_approval', 'queued', 'running')"
    eventually(lambda: not injector.site.sql(unfinished), timeout=120)
    ends = {
        n: patiently(lambda c=call: injector.agent.wait(c).get("status"))
        for n, call in injector.accepted.items()
    }
    arrived = Counter(arrival["number"] for arrival in injector.arrivals)
    print(
        f"\n{len(ends)} calls, {dict(injector.suffered)}: {dict(Counter(ends.values()))}; {len(arrived)} arrived"
    )

    assert set(arrived.values()) == {1}
    for arrival in injector.arrivals:
        assert "call.running" in arrival["events"], arrival
        if injector.plan(arrival["number"]) != "direct":
            assert arrival["approved"] and "call.reviewed" in arrival["events"], arrival
    for number, end in ends.items():
        possible = {"succeeded", "unknown"} if number in arrived else {"failed", "unknown"}
        assert end in ({"rejected"} if injector.plan(number) == "deny" else possible), number
    assert injector.site.sql("SELECT count(*) FROM gateway_call") == [(len(faults) * CALLS_A_FAULT,)]
    assert Counter(ends.values())["succeeded"] > len(ends) / 2
    assert "OK" in injector.site.run("audit", "verify")
