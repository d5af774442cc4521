"""A full installation against an empty one."""

import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.installing import Reach
from benchmarks.load import interleaved, warm
from benchmarks.tables import table
from harness.shop import OPEN_TO_SUPPORT, schema

PROBES, ACTIONS_A_PROBE, PEOPLE, EVENTS = 100, 100, 10_000, 1_000_000
PAGES = (
    "",
    "audit/event/",
    "audit/event/?q=person77",
    "audit/event/?kind=call.succeeded&p=50",
    "gateway/call/",
    "gateway/call/?status__exact=failed",
    "gateway/call/?q=person77",
    "approvals/approval/",
    "probes/probe/",
    "probes/action/",
    "accounts/user/",
)


def _fill(site: Reach) -> None:
    def action(name: str) -> dict[str, object]:
        return {"name": name, "path": "/items/{item_id}", "parameters": schema("item_id", item_id="string")}

    common = OPEN_TO_SUPPORT | {"type": "http", "base_url": site.target_url}
    probes = [
        common | {"id": f"p{p}", "actions": [action(f"a{p}_{a}") for a in range(ACTIONS_A_PROBE)]}
        for p in range(PROBES)
    ]
    site.apply(*site.probes, *probes)
    site.start()
    site.agent().result("items", {"item_id": "1"})
    site.stop()
    filling = [sys.executable, "-m", "benchmarks.filling", str(PEOPLE), str(EVENTS)]
    subprocess.run(filling, env=os.environ | site.variables, check=True)


def _verify(site: Reach) -> list[object]:
    started, process = time.perf_counter(), site.spawn("audit", "verify")
    _, status, usage = os.wait4(process.pid, 0)
    site.processes.remove(process)
    assert status == 0, site.log.read_text()[-2000:]
    [(events,)] = site.sql("SELECT seq FROM audit_head")
    return [events, time.perf_counter() - started, usage.ru_maxrss / 1024]


def _opening(site: Reach, page: str) -> list[object]:
    admin, times = site.person("admin"), []
    for _ in range(7):
        started = time.perf_counter()
        admin.read(f"/admin/{page}")
        times.append((time.perf_counter() - started) * 1000)
    return [f"`/admin/{page}`", median(times), max(times)]


def measure(empty: Reach, full: Reach) -> None:
    _fill(full)
    sites = {"Empty": empty, "Full": full}
    for site in sites.values():
        site.start()
    doors = [site.rest for site in sites.values()]
    warm(doors)
    figures = interleaved(doors, clients=1, rounds=20, seconds=1)
    table(
        ["Installation", "Median ms, 1 client", "Against empty"],
        [
            [name, found.median, found.median / figures[0].median]
            for name, found in zip(sites, figures, strict=True)
        ],
    )
    table(["Page", "Median ms", "Slowest ms"], [_opening(full, page) for page in PAGES])
    call = full.agent().call("held", {"item_id": "1"})
    full.person("fiona").review(call)
    full.agent().wait(call)
    table(["Receipt of an approved write, KB"], [[len(full.run("audit", "receipt", call["id"])) / 1000]])
    for site in sites.values():
        site.stop()
    table(["Events verified", "Seconds", "Peak MB"], [_verify(site) for site in sites.values()])
