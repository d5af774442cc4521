"""Feishu and Lark."""

import base64
import hmac
import time
from typing import Any
from urllib.parse import quote

from agent_reach import exact_json
from agent_reach.text import visible
from probes.kinds.base import Grant
from probes.kinds.message.channel import Channel, Message, access_token

_ID_TYPES = {"ou_": "open_id", "on_": "union_id", "oc_": "chat_id"}


def _plain(text: str) -> dict[str, str]:
    """Feishu reads no mention and no link in this kind of text."""
    return {"tag": "plain_text", "content": visible(text)}


def _card(message: Message, card: dict[str, Any]) -> dict[str, Any]:
    def vote(name: str, style: str) -> dict[str, Any]:
        press = {"type": "callback", "value": {"card": message.id, "decision": name}}
        button = {"tag": "button", "name": name, "type": style, "text": _plain(card["words"][name])}
        return button | {"form_action_type": "submit", "behaviors": [press]}

    texts = filter(None, ["\n".join(card["lines"]), card["note"]])
    elements: list[dict[str, Any]] = [{"tag": "div", "text": _plain(text)} for text in texts]
    if card["takes_votes"]:
        reason = {
            "tag": "input",
            "name": "reason",
            "max_length": 1000,
            "placeholder": _plain(card["words"]["reason"]),
        }
        elements.append(
            {
                "tag": "form",
                "name": "vote",
                "elements": [reason, vote("approve", "primary"), vote("deny", "danger")],
            }
        )
    opening = {"type": "open_url", "default_url": message.link}
    elements.append({"tag": "button", "text": _plain(card["words"]["open"]), "behaviors": [opening]})
    return {
        "schema": "2.0",
        "config": {"update_multi": True, "enable_forward": False},
        "header": {"title": _plain(card["title"])},
        "body": {"elements": elements},
    }


class FeishuBot(Channel):
    rates = ("100/m", "5/s")
    longest = 12_000  # the whole body, with JSON's escapes, may be 20 KB
    throttled = (11232,)

    async def send(self, message: Message) -> dict[str, Any]:
        body: dict[str, Any] = {"msg_type": "text", "content": {"text": self.render(message)}}
        if secret := self.config.reveal("secret"):
            timestamp = str(int(time.time()))
            signature = hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")
            body |= {"timestamp": timestamp, "sign": base64.b64encode(signature).decode()}
        self.accepted(await self.request(self.url, body), "code")
        return {}


class FeishuApp(Channel):
    api_url = "https://open.feishu.cn"
    rates = ("5/s",)
    throttled, expired, mistaken = (230020, 99991400), (99991663, 99991664), (230013, 230025, 230009, 230011)

    async def fetch_token(self, refresh: str | None) -> Grant:
        app = {"app_id": self.config.app_id, "app_secret": self.config.reveal("app_secret")}
        url = f"{self._api}/auth/v3/tenant_access_token/internal"
        return await self.grant(url, app, token="tenant_access_token", lifetime="expire")

    @property
    def _api(self) -> str:
        return self.url.removesuffix("/open-apis") + "/open-apis"

    async def _messages(self, method: str, suffix: str, body: Any) -> dict[str, Any]:
        url, bearer = f"{self._api}/im/v1/messages{suffix}", f"Bearer {access_token()}"
        return self.accepted(await self.request(url, body, method=method, Authorization=bearer), "code")

    async def send(self, message: Message) -> dict[str, Any]:
        kind = "email" if "@" in message.address else _ID_TYPES.get(message.address[:3], "user_id")
        content = exact_json.dumps(
            _card(message, message.card) if message.card else {"text": self.render(message)}
        )
        if message.replaces:
            await self._messages("PATCH", f"/{quote(message.replaces, safe='')}", {"content": content})
            return {}
        form = "interactive" if message.card else "text"
        body = {"receive_id": message.address, "msg_type": form, "content": content, "uuid": message.id}
        sent = (await self._messages("POST", f"?receive_id_type={kind}", body)).get("data") or {}
        tenant = (sent.get("sender") or {}).get("tenant_key")
        return {"message_id": sent.get("message_id")} | (
            {"workspace": [tenant]} if tenant and message.card else {}
        )

    async def recall(self, handle: str) -> None:
        await self._messages("DELETE", f"/{quote(handle, safe='')}", None)
