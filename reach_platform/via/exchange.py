"""A program's request, who sent it, and the answers that are the gateway's own."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from agent_reach import exact_json
from probes.models import Probe
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Session
from reach_platform.api.errors import status_of
from reach_platform.gateway import tracing
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import LONGEST, CallRequest
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.runtime.exchange import Message, Send

_USUAL_WAIT, _LONGEST_WAIT = 25, 55
# A browser must never run what a target sent as if it were the gateway's own page.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}
_HOW_TO_AUTHENTICATE = "Send a personal key or a session token where this program puts its token."


@dataclass(frozen=True)
class Incoming:
    scope: Message
    path: str = ""  # below the probe's address, still encoded
    body: bytes = b""

    @property
    def method(self) -> str:
        return str(self.scope["method"])

    @property
    def query(self) -> str:
        return str(self.scope["query_string"].decode())

    @cached_property
    def headers(self) -> dict[str, str]:
        """In lower case. The values of a repeated one are joined."""
        found: dict[str, str] = {}
        for raw_name, raw_value in self.scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            found[name] = f"{found[name]}, {value}" if name in found else value
        return found

    @property
    def wait(self) -> int:
        asked = re.search(r"\bwait\s*=\s*(\d{1,9})", self.headers.get("prefer", ""))
        return min(int(asked[1]), _LONGEST_WAIT) if asked else _USUAL_WAIT

    def call_request(self, session: Session, action: str, params: dict[str, Any]) -> CallRequest:
        key = self.headers.get("idempotency-key", "").strip().strip('"')
        return CallRequest(
            session,
            action,
            params,
            idempotency_key=key if len(key) <= LONGEST["idempotency_key"] else sha256_of(key),
            waits=False,
            is_patient=True,
            **tracing.continuing(self.headers.get("traceparent", "")),
        )


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    is_refusal: bool = False


def refusal(problem: Problem, own: dict[str, str] | None = None, *, status: int | None = None) -> Reply:
    """Most programs print `message`."""
    status = status or (403 if problem.code == Code.UNKNOWN_ACTION else status_of(problem.code))
    headers = (own or {}) | {"Content-Type": "application/json"}
    headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    headers |= (
        {"Retry-After": str(problem.details["retry_after"])} if "retry_after" in problem.details else {}
    )
    return Reply(
        status,
        exact_json.dumps({"message": problem.message, "error": problem.as_json()}).encode(),
        headers,
        is_refusal=True,
    )


def for_kubectl(reply: Reply, request: Incoming) -> Reply:
    """It shows a message only from an object of its own kind."""
    if not (reply.is_refusal and request.headers.get("user-agent", "").startswith("kubectl")):
        return reply
    own = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": reply.status}
    return replace(reply, body=exact_json.dumps(exact_json.loads(reply.body) | own).encode())


async def start(send: Send, status: int, headers: dict[str, str]) -> None:
    sendable = {name: value for name, value in (headers | _INERT).items() if value.isprintable()}
    pairs = [(name.lower().encode(), value.encode()) for name, value in sendable.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})


async def deliver(send: Send, reply: Reply) -> None:
    has_body = reply.status not in (204, 304)
    await start(
        send, reply.status, reply.headers | ({"Content-Length": str(len(reply.body))} if has_body else {})
    )
    await send({"type": "http.response.body", "body": reply.body * has_body})


def _token(request: Incoming, probe: Probe | None) -> str:
    scheme, _, value = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() in ("bearer", "token"):
        return value.strip()
    with suppress(ValueError):
        if scheme.lower() == "basic":
            name, _, password = base64.b64decode(value).decode().partition(":")
            return password or name
    return request.headers.get(probe.kind.config.auth.key_header.lower(), "") if probe else ""


def session_of(today: Config, request: Incoming, probe: Probe | None) -> Session | Problem:
    if not (token := _token(request, probe)):
        return Problem(Code.UNAUTHENTICATED, _HOW_TO_AUTHENTICATE)
    try:
        found = today.authenticate(token, client_ip=(request.scope.get("client") or [None])[0])
    except credentials.Refused as refused:
        return Problem(Code.UNAUTHENTICATED, str(refused))
    if isinstance(found, Session):
        return found
    return Problem(Code.PERMISSION_DENIED, f"An agent key can only open sessions. {_HOW_TO_AUTHENTICATE}")
