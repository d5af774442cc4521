"""Slack."""

import asyncio
import html
import time
from typing import Any

from agent_reach import Health, ProbeError
from agent_reach.text import visible
from probes.kinds.message.channel import Channel, Message

_PLAIN = {"mrkdwn": False, "link_names": False, "unfurl_links": False, "unfurl_media": False}


def _plain(text: str) -> dict[str, Any]:
    """Slack reads no mention and no link in this kind of text."""
    return {"type": "plain_text", "text": visible(text), "emoji": False}


def _blocks(message: Message, card: dict[str, Any]) -> list[dict[str, Any]]:
    def button(name: str, **more: str) -> dict[str, Any]:
        return {
            "type": "button",
            "action_id": name,
            "text": _plain(card["words"][name]),
            "value": message.id,
            **more,
        }

    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(card["title"][:150])}]
    blocks += [{"type": "section", "text": _plain("\n".join(card["lines"]))}] if card["lines"] else []
    blocks += [{"type": "context", "elements": [_plain(card["note"])]}] if card["note"] else []
    buttons = [button("open", url=message.link)]
    if card["takes_votes"]:
        field = {"type": "plain_text_input", "action_id": "reason", "max_length": 1000}
        label = _plain(card["words"]["reason"])
        blocks.append(
            {"type": "input", "block_id": "reason", "optional": True, "label": label, "element": field}
        )
        buttons[:0] = [button("approve", style="primary"), button("deny", style="danger")]
    return [*blocks, {"type": "actions", "elements": buttons}]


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
    _workspace: list[str] = []

    async def _call(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        answer = await self.request(
            f"{self.url}/{name}", body, Authorization=f"Bearer {self.config.reveal('token')}"
        )
        return self.accepted(answer, "ok", True)

    def error_code(self, body: dict[str, Any], field: str) -> Any:
        return body.get("error")

    async def send(self, message: Message) -> dict[str, Any]:
        await self.pace()
        body = {"channel": message.address, "text": self.render(message), **_PLAIN}
        if message.only_for:
            await self._call("chat.postEphemeral", body | {"user": message.only_for})
            return {}
        if message.card:
            body |= {"text": self.inert(message.card["title"]), "blocks": _blocks(message, message.card)}
        if message.replaces:
            await self._call(
                "chat.update", body | dict(zip(("channel", "ts"), message.replaces.split(), strict=True))
            )
            return {}
        if message.card and not self._workspace:
            own = await self._call("auth.test", {})
            self._workspace = [own[key] for key in ("team_id", "enterprise_id") if own.get(key)]
        sent = await self._call("chat.postMessage", body)
        return {"message_id": f"{sent['channel']} {sent['ts']}"} | (
            {"workspace": self._workspace} if message.card else {}
        )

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
