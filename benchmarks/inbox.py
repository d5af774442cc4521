"""How fast the inbox opens with many requests waiting. PYTHONPATH=tests python -m benchmarks.inbox"""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.tables import table
from harness.installation import Installation
from harness.programs import Postgres
from harness.shop import REFUND, refund_order, shop
from harness.target import Target

WAITING, CLEARED = 5000, 40
INBOX = "/admin/approvals/approval/inbox/"


def milliseconds(step: Callable[..., object], *arguments: str) -> float:
    started = time.perf_counter()
    step(*arguments)
    return (time.perf_counter() - started) * 1000


def measure(site: Installation, target: Target) -> None:
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance")
    site.write(shop(target, refund_order()))
    site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    for number in range(WAITING):
        assert agent.call("refund_order", REFUND | {"order_id": str(number)}).http == 202
    site.sql("ANALYZE")
    pages = ("/admin/", INBOX, f"{INBOX}?q=4321", f"{INBOX}?risk=funds&p=90")
    rows: list[list[object]] = [
        [f"`{page}`", median(milliseconds(fiona.read, page) for _ in range(9))] for page in pages
    ]
    chosen = re.findall(r'name="chosen" value="([^"]+)"', fiona.read(INBOX))[:CLEARED]
    rows.append(
        [
            f"Approving {CLEARED} at once",
            milliseconds(lambda: fiona.post(INBOX, decision="approve", chosen=chosen)),
        ]
    )
    table([f"With {WAITING} waiting", "ms"], rows)


def main() -> None:
    postgres = Postgres()
    with tempfile.TemporaryDirectory() as folder, Target() as target:
        site = Installation(Path(folder), DATABASE_URL=postgres.new_database())
        try:
            measure(site, target)
        finally:
            site.stop()
            postgres.remove()


if __name__ == "__main__":
    main()
