"""`make bench`: the product beside other gateways. Prints Markdown tables; the method is in docs/benchmarks.md."""

import asyncio
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import company, plans, programs, scale, waiting
from benchmarks.installing import Reach, cpu_ms, pss
from benchmarks.load import Door, Figures, drive, interleaved, warm
from benchmarks.peers import Peers
from benchmarks.tables import table
from benchmarks.target import SLOW_SECONDS
from harness.installation import descendants
from harness.programs import Postgres, eventually, free_port, is_listening
from harness.releases import SECOND

IN_FLIGHT = 200
LONG_RUN, SAMPLES = 50_000, 5


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reach-bench-")))
        self.postgres = Postgres(fsync=True)
        stack.callback(self.postgres.remove)
        port = free_port()
        target = stack.enter_context(subprocess.Popen([sys.executable, "-m", "benchmarks.target", str(port)]))
        stack.callback(target.kill)
        eventually(lambda: is_listening(port))
        self.target_url = f"http://127.0.0.1:{port}"

    def reach(self, name: str = "reach", release: str = "") -> Reach:
        return Reach(self.stack, self.folder / name, self.postgres, self.target_url, release)


async def _beside_slow_calls(door: Door) -> tuple[Figures, Figures]:
    """Each of the slow clients calls again as soon as it is answered."""
    seconds = 5 * SLOW_SECONDS
    slow = asyncio.create_task(drive(door, clients=IN_FLIGHT, seconds=seconds, tool="slow"))
    await asyncio.sleep(SLOW_SECONDS)
    quick = await drive(door, clients=1, seconds=seconds - SLOW_SECONDS)
    return await slow, quick


def speed(bench: Bench) -> None:
    reach = bench.reach()
    ours = reach.start()
    peers = Peers(bench.stack, bench.folder, bench.target_url, bench.postgres.new_database())
    doors = [reach.rest, reach.mcp, peers.contextforge(), peers.litellm(), peers.fastmcp()]
    warm(doors)
    alone, busy = (interleaved(doors, clients=n, rounds=10, seconds=2) for n in (1, 16))
    memory = [pss(peers.pids.get(door.name, ours)) for door in doors]
    table(
        ["Gateway", "Median ms, 1 client", "Calls a second, 16 clients", "PSS, MB", "Wrong answers"],
        [
            [door.name, one.median, many.rate, size, len(one.wrong + many.wrong)]
            for door, one, many, size in zip(doors, alone, busy, memory, strict=True)
        ],
    )
    quickest, fastest = min(f.median for f in alone[2:4]), max(f.rate for f in busy[2:4])
    table(
        ["Ratio", "Median to the better peer's", "Rate to the faster peer's", "Rate to FastMCP's"],
        [
            [doors[n].name, alone[n].median / quickest, busy[n].rate / fastest, busy[n].rate / busy[4].rate]
            for n in (0, 1)
        ],
    )
    found = [(door, *asyncio.run(_beside_slow_calls(door))) for door in doors]
    table(
        ["Gateway", "Slow calls answered", "Failed", "Their median, ms", "Median of a quick call, ms"],
        [[d.name, len(s.latencies), len(s.wrong + q.wrong), s.median, q.median] for d, s, q in found],
    )


def cpu(bench: Bench) -> None:
    reach = bench.reach()
    server = reach.start()
    warm([reach.rest])
    children = descendants(server)
    sandboxes = {pid for pid, command in children.items() if "sandbox.child" in command}
    groups = {
        "Server": {server, *children} - sandboxes,
        "Sandbox": sandboxes,
        "PostgreSQL": set(descendants(bench.postgres.process.pid)),
    }
    before = {name: cpu_ms(pids) for name, pids in groups.items()}
    calls = len(asyncio.run(drive(reach.rest, clients=16, seconds=20)).latencies)
    table(
        ["Processes", "CPU ms a call"],
        [[name, (cpu_ms(pids) - before[name]) / calls] for name, pids in groups.items()],
    )


def memory(bench: Bench) -> None:
    reach, rows = bench.reach(), list[list[object]]()
    server, doors = reach.start(), [reach.rest, reach.mcp]
    warm(doors)
    for sample in range(SAMPLES + 1):
        each = LONG_RUN // SAMPLES // 20 if sample else 0
        wrong = sum(len(asyncio.run(drive(door, clients=10, each=each)).wrong) for door in doors)
        rows.append([sample * LONG_RUN // SAMPLES, pss(server), wrong])
    table(["Calls after warming up", "PSS, MB", "Wrong answers"], rows)


def _commits_of_a_write(site: Reach) -> int:
    """Rows that were written in one transaction share its id."""
    call = site.agent().call("reserve", {"item_id": "one"})
    return int(
        site.sql(f"SELECT count(DISTINCT xmin::text) FROM audit_event WHERE call_id = '{call['id']}'")[0][0]
    )


def writes(bench: Bench) -> None:
    sites = {
        "This version": bench.reach(),
        "The last release": bench.reach("released", SECOND),
        "This version on SQLite": Reach(bench.stack, bench.folder / "sqlite", None, bench.target_url),
    }
    servers, doors = [site.start() for site in sites.values()], [site.rest for site in sites.values()]
    warm(doors)
    figures = [
        interleaved(doors, clients=n, rounds=4, seconds=1.5, tool=tool)
        for n in (1, 16)
        for tool in ("items", "reserve")
    ]
    rows: list[list[object]] = []
    for (name, site), server, (read, write, reads, writes) in zip(
        sites.items(), servers, zip(*figures, strict=True), strict=True
    ):
        commits = _commits_of_a_write(site) if "DATABASE_URL" in site.variables else ""
        wrong = len(read.wrong + write.wrong + reads.wrong + writes.wrong)
        rows.append(
            [
                name,
                read.median,
                write.median,
                write.median / read.median,
                reads.rate,
                writes.rate,
                writes.rate / reads.rate,
                commits,
                pss(server),
                wrong,
            ]
        )
    table(
        [
            "",
            "Read, ms",
            "Write, ms",
            "Ratio",
            "Reads a second",
            "Writes a second",
            "Ratio",
            "Commits",
            "PSS, MB",
            "Wrong",
        ],
        rows,
    )


PARTS = {
    "speed": speed,
    "cpu": cpu,
    "memory": memory,
    "writes": writes,
    "plans": lambda bench: plans.measure(bench.reach()),
    "programs": lambda bench: programs.measure(bench.reach(), bench.stack),
    "waiting": lambda bench: waiting.measure(bench.reach(), bench.postgres),
    "company": lambda bench: company.measure(bench.reach("plain"), bench.reach("owned")),
    "scale": lambda bench: scale.measure(bench.reach("empty"), bench.reach("full")),
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    for part in sys.argv[1:] or PARTS:
        with ExitStack() as stack:
            PARTS[part](Bench(stack))
