"""A client that takes little of the machine, and checks every answer."""

import asyncio
import json
import secrets
import time
from dataclasses import dataclass, field
from statistics import median

import httptools

_CALLS_A_CONNECTION = 20  # or one worker may get them all, by chance


@dataclass(frozen=True)
class Door:
    name: str
    port: int
    path: str
    token: str
    prefix: str = ""

    def request(self, tool: str, item: str) -> bytes:
        name, arguments = self.prefix + tool, {"item_id": item}
        rpc = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": name, "arguments": arguments},
        }
        body = json.dumps(rpc if "mcp" in self.path else {"action": name, "params": arguments})
        return (
            f"POST {self.path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\nAuthorization: Bearer {self.token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: 2025-11-25\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()


@dataclass
class Figures:
    latencies: list[float] = field(default_factory=list)  # in ms, of right answers
    wrong: list[bytes] = field(default_factory=list)
    seconds: float = 0

    @property
    def median(self) -> float:
        return median(self.latencies or [float("nan")])

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


class _Answer:
    body, complete = b"", False

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


async def _client(door: Door, tool: str, figures: Figures, until: float, most: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", door.port)
    for number in range(1, most + 1):
        if number % _CALLS_A_CONNECTION == 0:
            writer.close()
            reader, writer = await asyncio.open_connection("127.0.0.1", door.port)
        item, answer, started = f"i{secrets.token_hex(6)}", _Answer(), time.perf_counter()
        if started > until:
            break
        parser = httptools.HttpResponseParser(answer)  # type: ignore[arg-type]
        writer.write(door.request(tool, item))
        while not answer.complete and (received := await reader.read(65536)):
            parser.feed_data(received)
        # Only the target writes "found-", and no item is asked for twice, so no cache can know it.
        if parser.get_status_code() == 200 and f"found-{item}".encode() in answer.body:
            figures.latencies.append((time.perf_counter() - started) * 1000)
        else:
            figures.wrong.append(answer.body)
        if not answer.complete:
            break
    writer.close()


async def drive(
    door: Door, *, clients: int, seconds: float = 600, each: int = 10**6, tool: str = "items"
) -> Figures:
    figures, started = Figures(), time.perf_counter()
    async with asyncio.timeout(seconds + 120):
        await asyncio.gather(*(_client(door, tool, figures, started + seconds, each) for _ in range(clients)))
    figures.seconds = time.perf_counter() - started
    return figures


def warm(doors: list[Door]) -> None:
    for door in doors:
        asyncio.run(drive(door, clients=16, seconds=8))


def interleaved(
    doors: list[Door], *, clients: int, rounds: int, seconds: float, tool: str = "items"
) -> list[Figures]:
    """Short turns, each round starting with another door, so that a change in the machine's speed hits all alike."""
    totals = [Figures() for _ in doors]
    for first in range(rounds):
        for place in (n % len(doors) for n in range(first, first + len(doors))):
            turn, total = (
                asyncio.run(drive(doors[place], clients=clients, seconds=seconds, tool=tool)),
                totals[place],
            )
            total.latencies += turn.latencies
            total.wrong += turn.wrong
            total.seconds += turn.seconds
    return totals
