"""An approved plan of 100 writes, beside the same calls made one by one."""

from itertools import count
from statistics import median
from typing import Any

from benchmarks.installing import Reach
from benchmarks.measuring import milliseconds
from benchmarks.tables import table

STEPS, ROUNDS = 100, 5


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

        asking = milliseconds(lambda: plan.update(agent.plan(*steps("held"))))
        return [
            asking,
            milliseconds(lambda: fiona.read(plan["approval"]["url"])),
            milliseconds(run_approved),
            milliseconds(one_by_one),
        ]

    one_round()
    asking, page, approved, singly = map(median, zip(*(one_round() for _ in range(ROUNDS)), strict=True))
    heads = ["Asking, ms", "Its page, ms", "From the vote to the end, ms", "One by one, ms", "Ratio"]
    table(heads, [[asking, page, approved, singly, approved / singly]])
