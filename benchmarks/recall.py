"""Recall@5 and the time of a search, through the product's own search on a temporary installation.

python -m benchmarks.recall DATA, where DATA/recall holds NAME.tools.jsonl and NAME.queries.jsonl.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from reach_platform.cli.boot import boot

TRANSLATED = Path(__file__).with_name("translated_requests.jsonl")


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def session_with(tools: list[dict[str, Any]]) -> Any:
    """An agent whose user may call exactly these."""
    from audit.actors import SYSTEM
    from probes.models import Action, Probe
    from reach_platform.accounts import credentials, grants
    from reach_platform.accounts.models import Agent, Key, User
    from reach_platform.gateway.config.changes import issue_key
    from reach_platform.gateway.models import ProbeHealth

    name = f"set{Probe.objects.count()}"
    Action.objects.all().delete()
    probe = Probe.objects.create(
        slug=name, type="http", config={"base_url": "http://127.0.0.1:9", "allowed_paths": ["/"]}
    )
    ProbeHealth.objects.get_or_create(probe=probe)
    Action.objects.bulk_create(
        Action(probe=probe, effect="read", definition={"path": "/"}, **tool) for tool in tools
    )
    agent, user = Agent.objects.create(slug=name, session_ttl="1d"), User.objects.create(username=name)
    agent.probes.add(probe)
    grants.set_principals(probe, "call", [f"user:{name}"])
    return credentials.authenticate(issue_key(Key(agent=agent, user=user), actor=SYSTEM), client_ip=None)


def main(folder: Path) -> None:
    from reach_platform.intents.recall import search

    def answers(queries: list[dict[str, Any]], strictness: float) -> list[tuple[str, list[str]]]:
        runs = (
            search(session, query["text"][:2000], strictness=strictness, patience=3600) for query in queries
        )
        return [(query["tool"], [a.name for a in found]) for query, found in zip(queries, runs, strict=True)]

    everything, requests = [], []
    print(
        "| Set | Requests | Recall@5, no threshold | With it | Unanswerable turned away |\n|---|---|---|---|---|"
    )
    for path in sorted((folder / "recall").glob("*.tools.jsonl")):
        name = path.name.partition(".")[0]
        tools, queries = lines(path), lines(path.with_name(f"{name}.queries.jsonl"))
        session, everything, requests = session_with(tools), everything + tools, requests + queries[:40]
        translated = [queries[one["line"] - 1] | one for one in lines(TRANSLATED) if one["set"] == name]
        for label, asked in ((name, queries), (f"{name}, translated", translated)):
            runs = answers(asked, 0), answers(asked, 1)
            loose, strict = (statistics.mean(tool in names for tool, names in run if tool) for run in runs)
            refused = [not names for tool, names in runs[1] if not tool]
            counts = (
                f"{len(asked) - len(refused)} | {loose:.3f} | {strict:.3f} | {sum(refused)} of {len(refused)}"
            )
            print(f"| {label} | {counts} |", flush=True)

    for size in (1000, 10_000):
        # Only underscores differ between copies, so that their vectors are already stored.
        copies = [
            tool | {"name": f"{tool['name'][:56]}{'_' * (n + 1)}"} for n in range(8) for tool in everything
        ]
        session, times = session_with(list({tool["name"]: tool for tool in copies}.values())[:size]), []
        search(session, "warm up", patience=3600)
        for query in requests:
            started = time.perf_counter()
            search(session, query["text"][:2000])
            times.append((time.perf_counter() - started) * 1000)
        slow = statistics.quantiles(times, n=20)[-1]
        print(f"{size} actions: median {statistics.median(times):.0f} ms, 95% within {slow:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"REACH_HOME": home, "DATABASE_URL": ""}
        boot()
        main(Path(sys.argv[1]))
