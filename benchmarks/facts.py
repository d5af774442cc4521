"""What a fact adds to a call, and how fast a policy is replayed. PYTHONPATH=tests python -m benchmarks.facts"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tables import table
from harness.clients import http
from harness.installation import Installation
from harness.programs import Postgres
from harness.shop import ORDER_FACT, REFUND, WITHIN_PAID, direct_write, get_order, shop
from harness.target import Target

ROUNDS, REPLAYED = 300, 100_000
SPLIT = {
    "id": "split",
    "actions": ["refund_order"],
    "total": {"sum": "params.amount", "by": "params.order_id", "window": "24h"},
    "when": "total > 10000",
    "then": "approve",
}


def latencies(site: Installation, target: Target) -> list[float]:
    """Medians, in turns: a write without a fact, the same with one, and the target's own read."""
    agent, direct = site.agent(), http(target.url)
    steps = [
        lambda: agent.result("plain", REFUND),
        lambda: agent.result("refund_order", REFUND),
        lambda: direct.get("/orders/7"),
    ]
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, taken in zip(steps, times, strict=True):
            started = time.perf_counter()
            step()
            taken.append((time.perf_counter() - started) * 1000)
    return [median(taken[ROUNDS // 10 :]) for taken in times]


def replay(site: Installation) -> list[float]:
    """Copies of the last call, which has a fact, against that fact's rule and a new total."""
    filling = [sys.executable, "-m", "benchmarks.filling", "100", str(2 * REPLAYED), "refund_order"]
    subprocess.run(filling, env=os.environ | site.variables, check=True)
    (site.folder / "draft.json").write_text(json.dumps({"rules": [SPLIT]}))
    started, process = time.perf_counter(), site.spawn("policy", "replay", "draft.json")
    _, status, usage = os.wait4(process.pid, 0)
    site.processes.remove(process)
    assert status == 0, site.log.read_text()[-2000:]
    print(site.log.read_text().splitlines()[-1])
    return [time.perf_counter() - started, usage.ru_maxrss / 1024]


def main() -> None:
    postgres = Postgres()
    with tempfile.TemporaryDirectory() as folder, Target() as target:
        site = Installation(Path(folder), DATABASE_URL=postgres.new_database())
        try:
            target.answer("GET", 200, {"paid": 500, "refunded": 0})
            site.add_user("sam", "--group", "support")
            site.write_policy(WITHIN_PAID)
            site.write(
                shop(
                    target, get_order(), direct_write(name="plain"), direct_write(facts={"order": ORDER_FACT})
                )
            )
            site.serve()
            plain, with_fact, read = latencies(site, target)
            site.stop()
            heads = ["Write, ms", "With a fact and its rule", "The target's read", "Added by the gateway"]
            table(heads, [[plain, with_fact, read, with_fact - plain - read]])
            table(["Replay, seconds", "Peak MB"], [[*replay(site)]])
        finally:
            site.stop()
            postgres.remove()


if __name__ == "__main__":
    main()
