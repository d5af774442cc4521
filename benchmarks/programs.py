"""`/via` beside REST, `reach run` beside mitmproxy, and a large clone beside a direct one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.installing import Reach, pss
from benchmarks.peers import installed
from benchmarks.tables import table
from harness.clients import http
from harness.programs import Gitea, eventually, free_port, is_listening
from harness.shell import Shell
from harness.shop import OPEN_TO_SUPPORT

READS, CLONES, REPOSITORY_MB = 400, 3, 200
# It prints the median of its reads, in ms.
READER = f"""import statistics, sys, time, httpx
client, times = httpx.Client(), []
for number in range({READS}):
    started = time.perf_counter()
    client.get(f"{{sys.argv[1]}}/items/{{number}}").raise_for_status()
    times.append((time.perf_counter() - started) * 1000)
print(statistics.median(times[{READS // 10}:]))"""


def _in_turns(rounds: int, *jobs: Callable[[int], Any]) -> list[float]:
    """Medians, in ms."""
    times: list[list[float]] = [[] for _ in jobs]
    for number in range(rounds):
        for job, taken in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job(number)
            taken.append((time.perf_counter() - started) * 1000)
    return [median(taken[rounds // 10 :]) for taken in times]


def _reads(site: Reach, shell: Shell, stack: ExitStack) -> None:
    client = http(site.url, headers={"Authorization": f"Bearer {shell.variables['REACH_KEY']}"})
    rest, via = _in_turns(
        READS,
        lambda n: client.post(
            "/api/v1/calls", json={"action": "items", "params": {"item_id": f"a{n}"}}
        ).raise_for_status(),
        lambda n: client.get(f"/via/items/items/b{n}").raise_for_status(),
    )
    table(["A read over REST, ms", "Through /via", "Ratio"], [[rest, via, via / rest]])

    port, adding = free_port(), "/~q/Authorization/Bearer a-secret"
    command = [installed("mitmproxy") / "mitmdump", "-q", "--listen-host=127.0.0.1", f"--listen-port={port}"]
    stack.callback(
        subprocess.Popen([*command, f"--set=confdir={shell.home}", f"--modify-headers={adding}"]).kill
    )
    eventually(lambda: is_listening(port), timeout=60)
    (shell.home / "reader.py").write_text(READER)
    reading = f"{sys.executable} reader.py {site.target_url}"
    direct = float(shell.run(reading, governed=False))
    mitm = float(shell.run(f"HTTP_PROXY=http://127.0.0.1:{port} {reading}", governed=False))
    [start] = _in_turns(7, lambda _: shell.run("true"))
    table(
        ["Directly, ms", "Through mitmproxy", "Under `reach run`", "Its start"],
        [[direct, mitm, float(shell.run(reading)), start]],
    )


def _clones(site: Reach, server: int, shell: Shell, stack: ExitStack) -> None:
    stack.callback((gitea := Gitea()).remove)
    token = gitea.token_of_new_user("shop")
    api = http(f"{gitea.url}/api/v1", headers={"Authorization": f"Bearer {token}"})
    eventually(lambda: api.post("/user/repos", json={"name": "web", "private": True}).is_success)
    auth = {"type": "basic", "username": "shop", "password": token}
    site.apply(
        *site.probes,
        {"id": "code", "type": "git", "base_url": gitea.url, "repositories": ["shop/*"], "auth": auth}
        | OPEN_TO_SUPPORT,
    )
    direct = f"http://shop:{token}@127.0.0.1:{gitea.port}/shop/web.git"
    via = f"http://me:{shell.variables['REACH_KEY']}@127.0.0.1:{site.port}/via/code/shop/web.git"
    (source := Path(shell.home / "source")).mkdir()
    for number in range(REPOSITORY_MB):
        (source / str(number)).write_bytes(os.urandom(1024 * 1024))
    quickly = "git -c core.compression=0 -c pack.window=0"
    shell.run(
        f"cd source; git init -qb main; {quickly} add .; git commit -qm All; {quickly} push -q {direct} main",
        governed=False,
    )
    shell.run(f"git ls-remote {via}", governed=False)
    before = pss(server)

    def clone(address: str) -> "subprocess.Popen[str]":
        return shell.start(f"rm -rf copy; git clone -q --bare {address} copy", governed=False)

    directly, through = _in_turns(CLONES, lambda _: clone(direct).wait(), lambda _: clone(via).wait())
    cloning, peak = clone(via), before
    while cloning.poll() is None:
        peak = max(peak, pss(server))
    assert cloning.returncode == 0
    table(
        ["A clone directly, ms", "Through /via", "Ratio", "Added memory, MB"],
        [[directly, through, through / directly, peak - before]],
    )


def measure(site: Reach, stack: ExitStack) -> None:
    server, shell = site.start(), Shell(site, site.folder / "home", site.agent().key)
    _reads(site, shell, stack)
    _clones(site, server, shell, stack)
