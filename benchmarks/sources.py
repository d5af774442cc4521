"""What checking sources adds to a write. PYTHONPATH=tests python -m benchmarks.sources"""

import random
import string
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.tables import table
from harness.clients import Agent
from harness.installation import Installation
from harness.programs import Postgres
from harness.shop import REFUND, direct_write, get_order, shop
from harness.target import Target

ROUNDS, RESULTS, RESULT_BYTES = 200, 50, 20_000
ADDRESS = "boss@acme.example"


def main(stack: ExitStack) -> None:
    stack.callback((postgres := Postgres()).remove)
    folder, target = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Target())
    stack.callback((site := Installation(Path(folder), DATABASE_URL=postgres.new_database())).stop)
    site.add_user("sam", "--group", "support")
    reads = get_order(name="trusted"), get_order(name="untrusted", labels=["untrusted"])
    site.write(
        shop(
            target,
            *reads,
            direct_write(name="checked"),
            direct_write(name="unchecked", needs_source=False),
        )
    )
    site.serve()
    host, letters, rows = site.agent(None), random.Random(1), []
    for read in ("trusted", "untrusted"):
        agent = Agent(site.url, host.post("/sessions", {"user": "sam"})["token"])
        for _ in range(RESULTS):
            target.answer(
                "GET",
                200,
                {"text": "".join(letters.choices(string.ascii_lowercase + " " * 5, k=RESULT_BYTES))},
            )
            agent.result(read, {"order_id": "7"})
        target.answer("GET", 200, {"to": ADDRESS})  # last, so that all the rest is searched first
        agent.result("trusted", {"order_id": "7"})
        times: dict[str, list[float]] = {"unchecked": [], "checked": []}
        for _ in range(ROUNDS):
            for write, taken in times.items():
                started = time.perf_counter()
                agent.result(write, REFUND | {"note": f"Tell {ADDRESS}"})
                taken.append((time.perf_counter() - started) * 1000)
        unchecked, checked = (median(taken[ROUNDS // 10 :]) for taken in times.values())
        rows.append([f"1 MB, {read}", unchecked, checked, checked - unchecked])
    table(["The session has read", "With `needs_source: false`, ms", "Checked, ms", "Added"], rows)


if __name__ == "__main__":
    with ExitStack() as opened:
        main(opened)
