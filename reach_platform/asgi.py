"""The one entry point: bounds each request, then hands it to the MCP SDK or, on a thread, to Django."""

import asyncio
import gc
import os
from functools import cache
from pkgutil import resolve_name
from typing import Any

from a2wsgi import WSGIMiddleware
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from probes.sandbox import pool
from probes.units import format_size
from reach_platform.runtime.exchange import Message, Receive, Send, read_body, replaying, send_refusal

MAX_BODY = 1024 * 1024
MAX_UPLOAD = 11 * MAX_BODY  # a 10 MB file and its form

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_platform.settings")
pool.warm()
_pages = get_wsgi_application()

from reach_platform.api.handler import MONITORING, AgentHandler  # noqa: E402  they need the models
from reach_platform.runtime.threads import THREADS, Threads  # noqa: E402
from reach_platform.via.endpoint import Endpoint  # noqa: E402

_django: Any = WSGIMiddleware(_pages, workers=THREADS)  # type: ignore[arg-type]
threads = Threads()
_agents, _programs = AgentHandler(threads), Endpoint(threads, MAX_BODY)
get_resolver().check()  # loads the views now rather than during the first request
gc.freeze()  # what is loaded by now stays, so collections need not look at it
gc.set_threshold(5000)


@cache
def _mcp() -> "asyncio.Future[Any]":
    """Loaded on first use: the SDK would add a second to every start."""

    async def load() -> Any:
        endpoint = (await asyncio.to_thread(resolve_name, "reach_platform.mcp.endpoint:Endpoint"))(threads)
        await endpoint.start()
        return endpoint

    return asyncio.ensure_future(load())


async def application(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return await _django(scope, receive, send)
    if not threads.has_room(for_agent=scope["path"].startswith(("/api/v1/", "/mcp", "/oauth/", "/via/"))):
        message = "The gateway is at its capacity. Nothing was sent. Wait 1 s before trying again."
        return await send_refusal(send, 429, "rate_limited", message, retry_after=1, reason="overloaded")
    with threads.counting():
        return await _route(scope, receive, send)


async def _route(scope: Message, receive: Receive, send: Send) -> None:
    path, query = scope["path"], scope["query_string"]
    if path.startswith("/via/"):
        return await _programs(scope, receive, send)
    if "\0" in path or b"%00" in query or not query.isascii():
        return await send_refusal(send, 400, "bad_request", "The address holds NUL or unescaped characters.")
    limit = MAX_UPLOAD if path.startswith("/admin/") and path.endswith(("/import/", "/pick/")) else MAX_BODY
    try:
        body = await read_body(scope, receive, limit)
    except ConnectionError:
        return None
    if body is None:
        message = f"The request body is over {format_size(limit)}. Send less."
        return await send_refusal(send, 413, "too_large", message)
    # WSGI reads a body by its length, which a chunked request does not state.
    headers = [pair for pair in scope["headers"] if pair[0] not in (b"content-length", b"transfer-encoding")]
    scope = scope | {"headers": [*headers, (b"content-length", b"%d" % len(body))]}
    if path in ("/mcp", "/mcp/"):
        return await (await asyncio.shield(_mcp()))(scope, body, receive, send)
    if path.startswith(("/oauth/", "/.well-known/oauth-")):
        return await (await asyncio.shield(_mcp())).oauth(scope, replaying(body), send)
    if path in MONITORING or (path.startswith("/api/v1/") and not path.startswith("/api/v1/approvals")):
        return await _agents(scope, body, send)
    return await _django(scope, replaying(body), send)
