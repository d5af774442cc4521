"""How fast the inbox opens with many requests waiting. PYTHONPATH=tests python -m benchmarks.inbox"""

import re
from statistics import median

from benchmarks.measuring import milliseconds, on_postgres
from benchmarks.tables import table
from harness.installation import Installation
from harness.shop import REFUND, refund_order, shop
from harness.target import Target

WAITING, CLEARED = 5000, 40
INBOX = "/admin/approvals/approval/inbox/"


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


if __name__ == "__main__":
    on_postgres(measure)
