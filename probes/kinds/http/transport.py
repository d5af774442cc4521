"""One HTTP exchange, bounded in size. The sandbox bounds it in time."""

import asyncio
import ssl
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, Literal

import httpx

from agent_reach import ProbeError
from probes.kinds.http.config import Tls
from probes.kinds.http.decoding import payload_of
from probes.kinds.http.plan import Plan
from probes.project import located
from probes.proxy import proxy_for
from probes.sandbox.progress import interrupted, mark_sent, mark_unsent

CONNECT_TIMEOUT = 3.0
_HEADERS = {"Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip", "User-Agent": "Agent-Reach"}


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    content: bytes | None  # None past the size limit

    @cached_property
    def payload(self) -> Any:
        return payload_of(self.content, self.headers) if self.content else None

    @property
    def retry_after(self) -> float:
        """The header holds whole seconds or a date."""
        said = self.headers.get("retry-after", "").strip()
        if said.isdecimal():
            return float(said[:9])
        date = parsedate_tz(said)
        return max(mktime_tz(date) - time.time(), 0) if date else 0


def tls_context(url: str, tls: Tls | None = None) -> ssl.SSLContext:
    if not url.lower().startswith("https"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and loading roots is slow
    tls = tls or Tls()
    try:
        context = ssl.create_default_context(cafile=located(tls.ca_file)) if tls.ca_file else _public_roots()
        if tls.cert_file:
            context.load_cert_chain(
                located(tls.cert_file), tls.key_file and located(tls.key_file), password=""
            )
    except OSError as error:
        raise ProbeError(
            f"A file under `tls` cannot be used ({error.strerror}). Tell an administrator."
        ) from None
    return context


def _public_roots() -> ssl.SSLContext:
    return httpx.create_ssl_context(trust_env=True)  # so that SSL_CERT_FILE counts


class Transport:
    """Uses httpx's transport directly: it keeps no cookies and follows no redirect."""

    def __init__(self, url: str, tls: Tls | None = None, *, verify: bool = True) -> None:
        self._url, self._tls, self._most_idle = url, tls, 32
        self._context: ssl.SSLContext | Literal[False] | None = None if verify else False
        # One connection each: a transport looks over all of its connections twice in every request.
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def _new_transport(self) -> httpx.AsyncHTTPTransport:
        if self._context is None:  # on a thread, since a file that hangs would stall every other call
            self._context = await asyncio.to_thread(tls_context, self._url, self._tls)
        return httpx.AsyncHTTPTransport(verify=self._context, trust_env=False, proxy=proxy_for(self._url))

    @asynccontextmanager
    async def _transport(self, *, write: bool) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        # A kept connection may be closed just as it is reused, which would make a write `unknown`.
        kept = self._idle.pop() if self._idle and not write else None
        transport, reusable = kept or await self._new_transport(), False
        try:
            yield transport
            reusable = not write and len(self._idle) < self._most_idle
        finally:
            if reusable:
                self._idle.append(transport)
            else:
                await transport.aclose()

    async def send(self, plan: Plan, *, write: bool, limit: int) -> Answer:
        """Within a job in the sandbox. Raises ProbeError where no answer came."""
        mark_unsent()
        try:
            return await self.exchange(plan, write=write, limit=limit)
        except httpx.ConnectTimeout as error:
            raise interrupted("The target did not accept a connection in time.", code="timeout") from error
        except (httpx.RequestError, ssl.SSLError) as error:
            reason = str(error).rstrip(".") or type(error).__name__
            passing = (
                isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError) and "SSL" not in reason
            )
            what = f"The connection to the target failed: {reason}."
            raise interrupted(what, retry_after=0 if passing else None) from error

    async def exchange(self, plan: Plan, *, write: bool, limit: int) -> Answer:
        async def trace(event: str, about: dict[str, Any]) -> None:
            # CONNECT only asks the proxy for a tunnel.
            if (
                write
                and event.endswith("send_request_headers.started")
                and about["request"].method != b"CONNECT"
            ):
                mark_sent()

        request = httpx.Request(
            plan.method,
            plan.url,
            headers=_HEADERS | plan.headers,
            content=plan.content,
            extensions={"timeout": {"connect": CONNECT_TIMEOUT}, "trace": trace},
        )
        async with self._transport(write=write) as transport:
            response = await transport.handle_async_request(request)
            try:
                return Answer(response.status_code, response.headers, await _read(response, limit))
            finally:
                await response.aclose()

    async def close(self) -> None:
        self._most_idle = 0
        while self._idle:
            await self._idle.pop().aclose()


async def _read(response: httpx.Response, limit: int) -> bytes | None:
    # httpx inflates without a bound, so take the raw bytes and inflate only up to the limit.
    packed = response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32) if packed else None
    content, received = bytearray(), 0
    async for chunk in response.aiter_raw():
        received += len(chunk)
        try:
            content += inflater.decompress(chunk, limit + 1 - len(content)) if inflater else chunk
        except zlib.error as error:
            raise httpx.DecodingError("the compressed answer is damaged") from error
        if max(len(content), received) > limit:
            return None
    return bytes(content)


async def exchange_once(plan: Plan, tls: Tls | None = None) -> Answer:
    """For the server's own requests for tokens."""
    transport = Transport(str(plan.url), tls)
    try:
        return await transport.exchange(plan, write=False, limit=65536)
    except (httpx.RequestError, ssl.SSLError) as error:
        raise ProbeError(
            f"The target's sign-in service cannot be reached ({type(error).__name__})."
        ) from None
    finally:
        await transport.close()
