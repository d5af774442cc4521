"""Slack."""

import asyncio
import html
import time
from typing import Any

from agent_reach import Health, ProbeError
from agent_reach.text import visible
from probes.kinds.message.channel import Channel, Message

_PLAIN = {"mrkdwn": False, "link_names": False, "unfurl_links": False, "unfurl_media": False}


class SlackWebhook(Channel):
    rates = ("5/5s",)
    longest = 3000
    _next_turn = 0.0

    def inert(self, text: str) -> str:
        return html.escape(visible(text), quote=False)

    async def pace(self) -> None:
        """Slack takes one message a second, so a short burst is spread out."""
        turn = max(self._next_turn, time.monotonic())
        self._next_turn = turn + 1.05
        await asyncio.sleep(turn - time.monotonic())

    async def send(self, message: Message) -> dict[str, Any]:
        await self.pace()
        answer = await self.request(self.url, {"text": self.render(message), **_PLAIN})
        if (answer.status, str(answer.payload).strip()) != (200, "ok"):
            raise self.refusal(answer, str(answer.payload)[:50])
        return {}


class SlackApp(SlackWebhook):
    api_url = "https://slack.com/api"
    throttled, mistaken = ("ratelimited",), ("channel_not_found", "msg_too_long", "message_not_found")

    async def _call(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        answer = await self.request(
            f"{self.url}/{name}", body, Authorization=f"Bearer {self.config.reveal('token')}"
        )
        return self.accepted(answer, "ok", True)

    def error_code(self, body: dict[str, Any], field: str) -> Any:
        return body.get("error")

    async def send(self, message: Message) -> dict[str, Any]:
        await self.pace()
        sent = await self._call(
            "chat.postMessage", {"channel": message.address, "text": self.render(message), **_PLAIN}
        )
        return {"message_id": f"{sent['channel']} {sent['ts']}"}

    async def recall(self, handle: str) -> None:
        await self._call("chat.delete", dict(zip(("channel", "ts"), handle.split(), strict=True)))

    async def check(self) -> Health:
        try:
            await self._call("auth.test", {})
        except ProbeError as error:
            return Health(
                False, error.message, "rejected" if error.details.get("status") == 200 else "not verified"
            )
        return Health(True, "Slack accepts the token.", "valid")
