"""The proxy that all of a page's traffic goes through.

Playwright's own interception misses redirects, pop-ups and workers' WebSockets. A proxy sees them all.
"""

import asyncio
import contextlib
from collections.abc import Callable
from urllib.parse import urlsplit

from probes import proxy
from probes.kinds.browser.config import place_of
from probes.kinds.http.transport import CONNECT_TIMEOUT

MARK = "x-reach-proxy"
_HOP_HEADERS = (b"connection:", b"proxy-")


class Proxy:
    def __init__(self, admits: Callable[[tuple[str, int] | None], bool]) -> None:
        self._admits = admits
        self._open: set[asyncio.StreamWriter] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=2**20)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        self._server.close()
        for writer in self._open:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        with (
            contextlib.suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError),
            contextlib.closing(writer),
        ):
            await self._relay(reader, writer)
        self._open.discard(writer)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        first, *headers = (await reader.readuntil(b"\r\n\r\n")).strip().split(b"\r\n")
        headers = [line for line in headers if not line.lower().startswith(_HOP_HEADERS)]
        method, target, _ = first.decode().split(" ")
        place = place_of(f"https://{target}" if method == "CONNECT" else target)
        if place is None or not self._admits(place):
            return _answer(writer, "403 Forbidden")
        # Company proxies take plain HTTP as it is, and tunnel only to TLS ports.
        onward = None if method == "CONNECT" else proxy.proxy_for(target)
        try:
            if onward and (address := place_of(onward)):
                opening = asyncio.open_connection(*address)
                headers += [
                    f"{name}: {value}".encode() for name, value in proxy.authorization(onward).items()
                ]
            else:
                opening = asyncio.open_connection(
                    sock=await asyncio.to_thread(proxy.connect, *place, CONNECT_TIMEOUT)
                )
            from_target, to_target = await asyncio.wait_for(opening, CONNECT_TIMEOUT)
        except OSError:
            return _answer(writer, "502 Bad Gateway")
        with contextlib.closing(to_target):
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                # One request a connection, or the next could be meant for another host.
                path = "/" + target.removeprefix(f"http://{urlsplit(target).netloc}").removeprefix("/")
                to_target.write(
                    b"\r\n".join(
                        [
                            f"{method} {target if onward else path} HTTP/1.1".encode(),
                            *headers,
                            b"Connection: close\r\n\r\n",
                        ]
                    )
                )
            sending = asyncio.create_task(_copy(reader, to_target))
            await _copy(from_target, writer)
            sending.cancel()
        return None


def _answer(writer: asyncio.StreamWriter, status: str) -> None:
    head = f"HTTP/1.1 {status}\r\n{MARK}: 1\r\nContent-Type: text/plain\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {len(status)}\r\n\r\n{status}".encode())


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()
