"""50 teams, 10,000 people and a million calls, on PostgreSQL."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.installing import Reach
from benchmarks.load import interleaved, warm
from benchmarks.measuring import milliseconds
from benchmarks.tables import table
from harness.clients import http
from harness.shop import OPEN_TO_SUPPORT, schema
from harness.teams import manifest, write_files

TEAMS, PEOPLE, CALLS, MEMBERS = (
    50,
    int(os.environ.get("PEOPLE", 10_000)),
    int(os.environ.get("CALLS", 1_000_000)),
    5000,
)
PAGES = (
    "",
    "gateway/call/",
    "audit/event/",
    "probes/probe/",
    "gateway/call/usage/",
    "gateway/call/usage/?by=user",
)
_SCIM = "urn:ietf:params:scim:"
_ADD_UP = """from reach_platform.gateway.monitoring.usage import add_up_a_day
while add_up_a_day(): pass"""


def _median_ms(work: Callable[[], object], times: int = 5) -> float:
    return median(milliseconds(work) for _ in range(times))


def _add_teams(site: Reach) -> None:
    files = {
        "bot": manifest(
            "bot", *(probe | {"owners": ["group:team0"]} for probe in site.probes), owners=["group:team0"]
        )
    }
    for team in range(TEAMS):
        owners = {"owners": [f"group:team{team}"]}
        action = {
            "name": f"read{team}",
            "path": "/items/{item_id}",
            "parameters": schema("item_id", item_id="string"),
        }
        probe = {"id": f"p{team}", "type": "http", "base_url": site.target_url, "actions": [action]}
        files[f"agent{team}"] = manifest(f"agent{team}", probe | OPEN_TO_SUPPORT | owners, **owners)
        files[f"rules{team}"] = {
            "rules": [{"id": "never", "when": "user.name == 'nobody'", "then": "deny"}]
        } | owners
    site.run("apply", write_files(site.folder / "config", **files))


def _provision(site: Reach) -> None:
    client = http(
        f"{site.url}/scim/v2",
        headers={"Authorization": f"Bearer {site.run('key', 'create', '--scim').strip()}"},
    )

    def add(kind: str, **attributes: object) -> str:
        answer = client.post(
            f"/{kind}s", json={"schemas": [f"{_SCIM}schemas:core:2.0:{kind}"]} | attributes, timeout=300
        )
        return str(answer.raise_for_status().json()["id"])

    started = time.perf_counter()
    people = [add("User", userName=f"p{n}", emails=[{"value": f"p{n}@example.com"}]) for n in range(PEOPLE)]
    seconds = time.perf_counter() - started
    group = add(
        "Group", displayName="all", members=[{"value": one} for one in people[: min(MEMBERS, PEOPLE // 2)]]
    )

    def join() -> None:
        joining = {"op": "add", "path": "members", "value": [{"value": people.pop()}]}
        body = {"schemas": [f"{_SCIM}api:messages:2.0:PatchOp"], "Operations": [joining]}
        client.patch(
            f"/Groups/{group}", content=json.dumps(body), headers={"Content-Type": "application/scim+json"}
        ).raise_for_status()

    table(
        ["People created over SCIM", "Seconds", "Adding one to a group of half of them, ms"],
        [[PEOPLE, seconds, _median_ms(join, 9)]],
    )


def measure(plain: Reach, owned: Reach) -> None:
    _add_teams(owned)
    owned.add_user("olive", "--group", "team7")
    owned.start()
    _provision(owned)
    owned.agent().result("items", {"item_id": "1"})
    owned.stop()
    names = [f"read{team}" for team in range(TEAMS)]
    filling = [sys.executable, "-m", "benchmarks.filling", "--calls", str(CALLS), *names]
    subprocess.run(filling, env=os.environ | owned.variables, check=True)
    owned.run("manage", "shell", "-c", _ADD_UP)
    owned.sql("ANALYZE")
    for site in (plain, owned):
        site.start()
    warm(doors := [plain.rest, owned.rest])
    figures = interleaved(doors, clients=1, rounds=10, seconds=1)
    without, with_owners = (found.median for found in figures)
    table(
        ["A call without owners, ms", "With them", "Ratio"], [[without, with_owners, with_owners / without]]
    )
    people = [owned.person(name) for name in ("olive", "admin")]
    table(
        ["Page, median ms", "An owner", "An admin"],
        [
            [f"`/admin/{page}`", *(_median_ms(partial(one.read, f"/admin/{page}")) for one in people)]
            for page in PAGES
        ],
    )
