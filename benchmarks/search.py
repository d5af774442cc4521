"""How fast a call is found among a million. PYTHONPATH=tests python -m benchmarks.search"""

import os
from statistics import median

from benchmarks.measuring import milliseconds, on_postgres
from benchmarks.tables import table
from harness.installation import Installation
from harness.shop import REFUND, direct_write, shop
from harness.target import Target
from reach_platform.cli.boot import boot

CALLS, AT_ONCE = 1_000_000, 5000
SEARCHES = (
    "7654321",
    "customer4321",
    "order_id=7654321",
    "amount=100..101",
    "amount>1",
    "paid",
    "paid 7000002",
    "nobody",
)
_VARIED = {
    "id": "gen_random_uuid()",
    "created_at": "now() - n * interval '1 second'",
    "params": "json_build_object('order_id', (7000000 + n)::text, 'amount', n % 5000)::text",
    "result": "json_build_object('status', 'paid', 'name', 'customer' || n % 50000)::text",
}


def fill(site: Installation) -> None:
    """Copies of a real call, each with its own order, indexed by the gateway's own code."""
    os.environ.update(site.variables)
    boot()
    from reach_platform.gateway.calls import search_index
    from reach_platform.gateway.models import Call

    columns = [field.column for field in Call._meta.fields]
    names, values = (", ".join(given.get(c, f'"{c}"') for c in columns) for given in ({}, _VARIED))
    site.sql(
        f"INSERT INTO gateway_call ({names}) SELECT {values} FROM gateway_call, generate_series(1, {CALLS}) n"
    )
    site.sql("ANALYZE")
    ids = list(Call.objects.values_list("pk", flat=True))
    for start in range(0, len(ids), AT_ONCE):
        search_index.index(Call.objects.filter(pk__in=ids[start : start + AT_ONCE]))
    site.sql("ANALYZE")


def measure(site: Installation, target: Target) -> None:
    site.add_user("sam", "--group", "support")
    site.add_user("audrey", "--auditor")
    site.write(shop(target, direct_write()))
    site.serve()
    site.agent().result("refund_order", REFUND)
    site.stop()
    fill(site)
    site.serve()
    read = site.person("audrey").read
    assert "order_id: 7654321" in read("/admin/gateway/call/?q=7654321")
    table(
        ["Search", "Median ms"],
        [
            [f"`{q}`", median(milliseconds(read, f"/admin/gateway/call/?q={q}") for _ in range(5))]
            for q in SEARCHES
        ],
    )


if __name__ == "__main__":
    on_postgres(measure)
