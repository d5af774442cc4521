"""One HTTP exchange, bounded in size. The sandbox bounds it in time."""

import ssl
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

from agent_reach import ProbeError, exact_json
from probes.kinds.http.plan import Plan
from probes.sandbox.progress import mark_sent, mark_unsent
from probes.units import format_size

CONNECT_TIMEOUT = 3.0


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    content: bytes | None  # None past the size limit

    @cached_property
    def payload(self) -> Any:
        if not self.content or not self.content.strip():
            return None
        content_type = self.headers.get("content-type", "")
        text = httpx.Response(200, headers={"content-type": content_type}, content=self.content).text
        try:
            value = exact_json.loads_untrusted(text)
        except ValueError:
            return text
        # Many servers label JSON wrongly, but text such as 007 or 1.50 must stay text.
        return value if "json" in content_type or isinstance(value, dict | list) else text


def too_large(limit: int) -> ProbeError:
    message = f"The answer is larger than {format_size(limit)}. Ask for less."
    return ProbeError(message, code="result_too_large")


class Wire:
    """Uses httpx's transport directly: it keeps no cookies, follows nothing and ignores proxy variables."""

    def __init__(self, tls: ssl.SSLContext | bool) -> None:
        def transport(*, keep_alive: int) -> httpx.AsyncHTTPTransport:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=keep_alive)
            return httpx.AsyncHTTPTransport(verify=tls, limits=limits, trust_env=False)

        self._pooled = transport(keep_alive=20)
        # A kept connection may be closed just as it is reused, which would make a write `unknown`.
        self._fresh = transport(keep_alive=0)

    async def exchange(self, plan: Plan, *, write: bool, limit: int) -> Answer:
        async def trace(event: str, _: dict[str, Any]) -> None:
            if write and event.endswith("send_request_headers.started"):
                mark_sent()

        mark_unsent()
        request = httpx.Request(
            plan.method,
            plan.url,
            headers={"Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip"} | plan.headers,
            content=plan.content,
            extensions={"timeout": {"connect": CONNECT_TIMEOUT}, "trace": trace},
        )
        response = await (self._fresh if write else self._pooled).handle_async_request(request)
        try:
            return Answer(response.status_code, response.headers, await _read(response, limit))
        finally:
            await response.aclose()

    async def close(self) -> None:
        await self._pooled.aclose()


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
