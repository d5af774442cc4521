"""A thousand agents, each waiting for an approval of its own."""

import asyncio
import re
import time
from pathlib import Path
from statistics import median
from typing import Any

import psycopg

from benchmarks.installing import Reach
from benchmarks.load import Door, drive
from benchmarks.tables import table
from harness.programs import Postgres

WAITERS, DECIDED = 1000, 40


async def _wait(door: Door, call: dict[str, Any], delay: float) -> float:
    """As the client does: again and again. Returns when it learnt that the call had ended."""
    await asyncio.sleep(delay)
    while True:
        reader, writer = await asyncio.open_connection("127.0.0.1", door.port)
        head = f"Host: 127.0.0.1\r\nAuthorization: Bearer {door.token}\r\nConnection: close"
        writer.write(f"GET /api/v1/calls/{call['id']}?wait=40 HTTP/1.1\r\n{head}\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        assert answer.startswith(b"HTTP/1.1 200"), answer
        if b'"status":"rejected"' in answer:
            return time.perf_counter()


async def _queries_a_second(site: Reach, log: Path, seconds: float) -> float:
    """From PostgreSQL's own log, whoever sends them."""

    def set_logging(value: str) -> None:
        with psycopg.connect(site.variables["DATABASE_URL"], autocommit=True) as connection:
            for sql in (f"ALTER SYSTEM SET log_statement = '{value}'", "SELECT pg_reload_conf()"):
                connection.execute(sql.encode())

    before = log.stat().st_size
    set_logging("all")
    await asyncio.sleep(seconds)
    set_logging("none")
    return len(re.findall(rb"LOG:  (?:statement|execute)", log.read_bytes()[before:])) / seconds


async def _measure(site: Reach, log: Path) -> None:
    agent, fiona, door = site.agent(), site.person("fiona"), site.rest
    calls = [agent.call("held", {"item_id": str(number)}) for number in range(WAITERS)]

    async def latency() -> float:
        return (await drive(door, clients=1, seconds=10)).median

    await asyncio.sleep(10)
    idle, alone = await _queries_a_second(site, log, 10), await latency()
    waiters = [asyncio.create_task(_wait(door, call, 40 * n / WAITERS)) for n, call in enumerate(calls)]
    await asyncio.sleep(41)
    queries, beside, delays = await _queries_a_second(site, log, 20), await latency(), []
    for call, waiter in list(zip(calls, waiters, strict=True))[:: WAITERS // DECIDED]:
        await asyncio.to_thread(fiona.review, call, "deny")
        decided = time.perf_counter()
        delays.append((await waiter - decided) * 1000)
    for waiter in waiters:
        waiter.cancel()
    await asyncio.sleep(40)
    alone = (alone + await latency()) / 2
    table(
        [
            "Queries a second, idle",
            "With the waiters",
            "Answered, median ms",
            "Slowest",
            "Another call, ms",
            "Beside them",
        ],
        [[idle, queries, median(delays), max(delays), alone, beside]],
    )


def measure(site: Reach, postgres: Postgres) -> None:
    log = postgres.folder / "log"
    postgres.stop()
    with log.open("wb") as postgres.options["stderr"]:
        postgres.start()
    site.start()
    asyncio.run(_measure(site, log))
