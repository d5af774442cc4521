"""Feishu and Lark."""

import base64
import hmac
import time
from typing import Any
from urllib.parse import quote

from agent_reach import exact_json
from probes.kinds.base import Grant
from probes.kinds.message.channel import Channel, Message, access_token

_ID_TYPES = {"ou_": "open_id", "on_": "union_id", "oc_": "chat_id"}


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
        content = exact_json.dumps({"text": self.render(message)})
        body = {"receive_id": message.address, "msg_type": "text", "content": content, "uuid": message.id}
        sent = await self._messages("POST", f"?receive_id_type={kind}", body)
        return {"message_id": (sent.get("data") or {}).get("message_id")}

    async def recall(self, handle: str) -> None:
        await self._messages("DELETE", f"/{quote(handle, safe='')}", None)
