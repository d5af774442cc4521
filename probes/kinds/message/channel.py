"""What every message channel has in common."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import httpx

from agent_reach import Health, ProbeError, exact_json
from agent_reach.text import visible
from probes import proxy
from probes.kinds.base import Grant, TokenRejected
from probes.kinds.http.answers import is_inconclusive
from probes.kinds.http.auth import require_sendable
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import CONNECT_TIMEOUT, Answer, Transport, exchange_once
from probes.kinds.message.config import MessageConfig
from probes.sandbox import progress
from probes.sandbox.progress import interrupted, mark_unsent

JSON = {"Content-Type": "application/json; charset=utf-8"}
_FULL_WIDTH = str.maketrans("<>[]@", "＜＞［］＠")


@dataclass(frozen=True)
class Message:
    id: str  # the same on every attempt
    text: str
    address: str = ""
    link: str = ""  # the gateway's own, so it is not made inert
    card: dict[str, Any] | None = (
        None  # `title`, `lines`, `note`, `takes_votes`, and the `words` of its buttons
    )
    replaces: str = ""  # the `message_id` of the card that it updates
    only_for: str = ""  # in a Slack channel, the one person who sees it


class Channel:
    rates: ClassVar[tuple[str, ...]] = ()  # the vendor's
    longest: ClassVar[int] = 16_000  # bytes of rendered text
    api_url: ClassVar[str] = ""
    # The vendor's codes for a refusal that will pass, an expired token, and a fault of this one message.
    throttled: ClassVar[tuple[Any, ...]] = ()
    expired: ClassVar[tuple[Any, ...]] = ()
    mistaken: ClassVar[tuple[Any, ...]] = ()

    def __init__(self, config: MessageConfig) -> None:
        self.config = config
        self.url = config.reveal("webhook_url") or config.api_url or self.api_url

    def inert(self, text: str) -> str:
        """No mention, and no link that hides its address."""
        return visible(text).translate(_FULL_WIDTH)

    def render(self, message: Message) -> str:
        return "\n".join(filter(None, [self.inert(message.text), message.link]))

    async def send(self, message: Message) -> dict[str, Any]:
        """Returns fields for the result. `message_id` is what `recall` needs, where the channel can recall."""
        raise NotImplementedError

    async def recall(self, handle: str) -> None:
        raise NotImplementedError

    async def fetch_token(self, refresh: str | None) -> Grant:
        raise NotImplementedError

    async def check(self) -> Health:
        """A webhook cannot be asked anything without posting a message."""
        if self.config.token_secrets():
            return Health(True, "The app obtained a token.", "valid")
        url = httpx.URL(self.url)
        try:
            port = url.port or (443 if url.scheme == "https" else 80)
            (await asyncio.to_thread(proxy.connect, url.host, port, CONNECT_TIMEOUT)).close()
        except OSError:
            return Health(False, "The channel's server accepts no connection.")
        return Health(True, "The channel's server accepts connections. Nothing was sent.")

    @cached_property
    def transport(self) -> Transport:
        return Transport(self.url)

    async def request(
        self, url: str | httpx.URL, body: Any, *, method: str = "POST", **headers: str
    ) -> Answer:
        content = None if body is None else exact_json.dumps(body).encode()
        if basic := self.config.webhook_basic:
            headers["Authorization"] = f"Basic {basic}"
        require_sendable(headers)
        answer = await self.transport.send(
            Plan(method, httpx.URL(url), JSON | headers, content), write=True, limit=65536
        )
        if answer.status >= 500 and is_inconclusive(answer.status):
            raise interrupted(f"The channel answered {answer.status}.")
        return answer

    def accepted(self, answer: Answer, field: str, success: Any = 0) -> dict[str, Any]:
        """The body decides, since these services report failure inside an HTTP 200."""
        body = answer.payload if isinstance(answer.payload, dict) else {}
        if answer.status < 300 and field not in body:
            raise interrupted("The channel's answer has an unexpected shape.")
        if answer.status < 300 and body[field] == success:
            return body
        raise self.refusal(answer, self.error_code(body, field))

    def error_code(self, body: dict[str, Any], field: str) -> Any:
        return body.get(field)

    def refusal(self, answer: Answer, code: Any) -> ProbeError:
        mark_unsent()
        said, details = (
            f"The channel refused the message ({code or answer.status})",
            {"status": answer.status, "body": answer.payload},
        )
        if code in self.expired:
            return TokenRejected(f"{said}: its token has expired. Try again.", details=details)
        if code in self.throttled or answer.status == 429:
            return ProbeError(
                f"{said}: too many were sent. Try later.", details=details, retry_after=answer.retry_after
            )
        return ProbeError(f"{said}. Tell the user.", details=details, callers_fault=code in self.mistaken)

    async def grant(self, url: str, body: dict[str, Any], *, token: str, lifetime: str) -> Grant:
        answer = await exchange_once(Plan("POST", httpx.URL(url), JSON, exact_json.dumps(body).encode()))
        said = answer.payload if isinstance(answer.payload, dict) else {}
        if not said.get(token):
            details = {"credential": "rejected"} if answer.status < 500 else {}
            raise ProbeError(
                f"The channel gave the app no token ({answer.status}). Tell an administrator.",
                details=details,
            )
        return Grant(str(said[token]), int(said.get(lifetime) or 3600))


def access_token() -> str:
    return progress.current.get().token
