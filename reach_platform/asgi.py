"""The one entry point: bounds each request, then hands it to Django's WSGI handler on a thread."""

import os
from collections.abc import Awaitable, Callable
from typing import Any

from a2wsgi import WSGIMiddleware
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from agent_reach import exact_json
from probes.sandbox import pool

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

MAX_BODY = 1024 * 1024
THREADS = 400  # a call or a long poll holds one while it waits
# Read and thrown away, since a client that is still sending would see a reset, not the refusal.
_MOST_DRAINED = 16 * MAX_BODY

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_platform.settings")
pool.warm()
_django: Any = WSGIMiddleware(get_wsgi_application(), workers=THREADS)  # type: ignore[arg-type]
get_resolver().check()  # loads the views now rather than during the first request


async def application(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return await _django(scope, receive, send)
    query = scope["query_string"]
    if "\0" in scope["path"] or b"%00" in query or not query.isascii():
        return await _refuse(send, 400, "bad_request", "The address holds NUL or unescaped characters.")

    body, size, more = bytearray(), 0, int(dict(scope["headers"]).get(b"content-length", 0)) <= _MOST_DRAINED
    complete = False
    while more and size <= _MOST_DRAINED:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        size += len(message["body"])
        body += message["body"] if size <= MAX_BODY else b""
        complete = not (more := message.get("more_body", False))
    if size > MAX_BODY or not complete:
        return await _refuse(send, 413, "too_large", "The request body is over 1 MB. Send less.")

    async def replay() -> Message:
        return {"type": "http.request", "body": bytes(body)}

    # WSGI reads a body by its length, which a chunked request does not state.
    headers = [pair for pair in scope["headers"] if pair[0] not in (b"content-length", b"transfer-encoding")]
    return await _django(scope | {"headers": [*headers, (b"content-length", b"%d" % size)]}, replay, send)


async def _refuse(send: Send, status: int, code: str, message: str) -> None:
    body = exact_json.dumps({"error": {"code": code, "message": message, "details": {}}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
