"""An approved plan of 100 writes, beside the same calls made one by one."""

import time
from collections.abc import Callable
from itertools import count
from statistics import median
from typing import Any

from benchmarks.installing import Reach
from benchmarks.tables import table

STEPS, ROUNDS = 100, 5


def _ms(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def measure(site: Reach) -> None:
    """Each write has a fact, a rule and a snapshot. The last step needs approval, so the whole plan waits."""
    site.start()
    agent, fiona, numbers = site.agent(), site.person("fiona"), count()

    def steps(last: str) -> list[dict[str, Any]]:
        actions = [*["reserve"] * (STEPS - 1), last]
        return [
            {"id": f"s{n}", "action": name, "params": {"item_id": f"i{next(numbers)}"}}
            for n, name in enumerate(actions)
        ]

    def one_by_one() -> None:
        for step in steps("reserve"):
            agent.result(step["action"], step["params"])

    def one_round() -> list[float]:
        plan: dict[str, Any] = {}

        def run_approved() -> None:
            fiona.review(plan)
            assert agent.wait(plan)["status"] == "succeeded"

        asking = _ms(lambda: plan.update(agent.plan(*steps("held"))))
        return [asking, _ms(lambda: fiona.read(plan["approval"]["url"])), _ms(run_approved), _ms(one_by_one)]

    one_round()
    asking, page, approved, singly = map(median, zip(*(one_round() for _ in range(ROUNDS)), strict=True))
    heads = ["Asking, ms", "Its page, ms", "From the vote to the end, ms", "One by one, ms", "Ratio"]
    table(heads, [[asking, page, approved, singly, approved / singly]])
