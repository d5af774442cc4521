"""Reading and answering one ASGI request."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from django.conf import settings

from agent_reach import exact_json
from reach_platform.accounts.oauth_urls import RESOURCE_METADATA

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]

# Read and thrown away, since a client that is still sending would see a reset, not the refusal.
_MOST_DRAINED = 16 * 1024 * 1024


async def read_body(scope: Message, receive: Receive, limit: int) -> bytes | None:
    """None past the limit. Raises ConnectionError where the client has gone."""
    body, size = bytearray(), 0
    more = int(dict(scope["headers"]).get(b"content-length", 0)) <= _MOST_DRAINED
    while more and size <= _MOST_DRAINED:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        size += len(message["body"])
        body += message["body"] if size <= limit else b""
        if not message.get("more_body"):
            return bytes(body) if size <= limit else None
    return None


async def until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def replaying(body: bytes, then: Receive | None = None) -> Receive:
    """`then` is what tells that the client has gone."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await (then() if then else asyncio.Future())

    return receive


async def send_json(send: Send, status: int, value: Any) -> None:
    body = exact_json.dumps(value).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 429:
        headers.append((b"retry-after", b"%d" % value["error"]["details"]["retry_after"]))
    if status == 401:
        challenge = f'Bearer resource_metadata="{settings.REACH_PUBLIC_URL}{RESOURCE_METADATA}/mcp"'
        headers.append((b"www-authenticate", challenge.encode()))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def send_refusal(send: Send, status: int, code: str, message: str, **details: Any) -> None:
    await send_json(send, status, {"error": {"code": code, "message": message, "details": details}})
