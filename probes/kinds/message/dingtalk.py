"""DingTalk, and WeCom, whose robot takes the same body."""

import base64
import contextlib
import hmac
import time
from typing import Any, ClassVar

import httpx

from agent_reach import ProbeError
from probes.kinds.base import Grant
from probes.kinds.message.channel import Channel, Message, access_token

_UNDELIVERED = ("invalid_user_id_list", "forbidden_user_id_list", "failed_user_id_list", "forbidden_list")


def _text(content: str) -> dict[str, Any]:
    return {"msgtype": "text", "text": {"content": content}}


class DingTalkRobot(Channel):
    rates = ("20/m",)
    throttled: ClassVar[tuple[int, ...]] = (410100, 130101, -1)
    mistaken = (430101, 430102, 430103, 430104)

    async def send(self, message: Message) -> None:
        url = httpx.URL(self.url)
        if secret := self.config.reveal("secret"):
            timestamp = str(int(time.time() * 1000))
            signature = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), "sha256")
            url = url.copy_merge_params(
                {"timestamp": timestamp, "sign": base64.b64encode(signature).decode()}
            )
        self.accepted(await self.request(url, _text(self.render(message))), "errcode")


class WeComRobot(DingTalkRobot):
    longest = 2048
    throttled = (45009,)


class DingTalkWork(Channel):
    api_url = "https://oapi.dingtalk.com"
    longest = 1800  # the whole `msg` may be 2,048 bytes
    throttled, expired = (-1,), (40014, 42001)

    def render(self, message: Message) -> str:
        # The same text to one person on one day is reported as sent, and dropped.
        return f"{super().render(message)}\n#{message.id[:8]}"

    async def fetch_token(self) -> Grant:
        app = {"appKey": self.config.app_id, "appSecret": self.config.reveal("app_secret")}
        url = f"{self.config.api_url or 'https://api.dingtalk.com'}/v1.0/oauth2/accessToken"
        return await self.grant(url, app, token="accessToken", lifetime="expireIn")

    async def _call(self, name: str, **body: Any) -> dict[str, Any]:
        url = httpx.URL(
            f"{self.url}/topapi/message/corpconversation/{name}", params={"access_token": access_token()}
        )
        return self.accepted(await self.request(url, {"agent_id": self.config.agent_id} | body), "errcode")

    async def send(self, message: Message) -> str:
        task = (
            await self._call("asyncsend_v2", userid_list=message.address, msg=_text(self.render(message)))
        )["task_id"]
        report: dict[str, Any] = {}
        with contextlib.suppress(ProbeError):  # it was accepted, so only a clear report says otherwise
            report = (await self._call("getsendresult", task_id=task)).get("send_result") or {}
        if any(report.get(name) for name in _UNDELIVERED):
            raise ProbeError(
                "DingTalk accepted the message but did not deliver it. Tell the user.", callers_fault=True
            )
        return str(task)

    async def recall(self, handle: str) -> None:
        await self._call("recall", msg_task_id=int(handle))
