"""Recognising the commonest request, so that it can be answered without the SDK.

Before revision 2026-07-28 the SDK builds a transport, streams and tasks for each request, which costs half as
much again as the governed call. Whatever is unusual in any way still goes to the SDK.
"""

from typing import Any

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request

from reach_platform.runtime.exchange import Message

_REVISIONS = ("2025-06-18", "2025-11-25")


def takes_streams(scope: Message) -> bool:
    return "text/event-stream" in Request(scope).headers.get("accept", "")


class PlainCalls:
    def __init__(self, security: TransportSecuritySettings) -> None:
        self._guard = TransportSecurityMiddleware(security)

    async def may_stream(self, scope: Message) -> bool:
        request = Request(scope)
        is_older = request.headers.get("mcp-protocol-version", _REVISIONS[0]) in _REVISIONS
        return (
            is_older
            and takes_streams(scope)
            and await self._guard.validate_request(request, is_post=False) is None
        )

    async def include(self, scope: Message, message: Any) -> bool:
        match message:
            case {"jsonrpc": "2.0", "id": int() | str(), "method": "tools/call", "params": {"name": str()}}:
                params, request = message["params"], Request(scope)
            case _:
                return False
        return (
            len(message) == 4
            and not isinstance(message["id"], bool)
            and all(
                isinstance(params[key], dict) and key in ("arguments", "_meta")
                for key in params.keys() - {"name"}
            )
            and request.headers.get("mcp-protocol-version") in _REVISIONS
            and request.headers.get("content-type") == "application/json"
            and "application/json" in request.headers.get("accept", "")
            and await self._guard.validate_request(request, is_post=True) is None
        )
