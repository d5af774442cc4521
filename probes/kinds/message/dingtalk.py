"""DingTalk, and WeCom, whose robot takes the same body."""

import asyncio
import base64
import contextlib
import hmac
import time
from typing import Any, ClassVar

import httpx

from agent_reach import ProbeError
from probes.kinds.base import Grant
from probes.kinds.message.channel import Channel, Message, access_token
from probes.sandbox.progress import time_left

_UNDELIVERED = ("invalid_user_id_list", "forbidden_user_id_list", "failed_user_id_list", "forbidden_list")
_SEE_SUB_CODE, _UNDER_WAY, _FINISHED = 88, (0, 1), 2
_POLL_SECONDS, _LONGEST_POLLING = 0.4, 6


def _text(content: str) -> dict[str, Any]:
    return {"msgtype": "text", "text": {"content": content}}


class DingTalkRobot(Channel):
    rates = ("20/m",)
    throttled: ClassVar[tuple[int, ...]] = (410100, 130101, -1)
    mistaken = (430101, 430102, 430103, 430104)

    async def send(self, message: Message) -> dict[str, Any]:
        url = httpx.URL(self.url)
        if secret := self.config.reveal("secret"):
            timestamp = str(int(time.time() * 1000))
            signature = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), "sha256")
            url = url.copy_merge_params(
                {"timestamp": timestamp, "sign": base64.b64encode(signature).decode()}
            )
        self.accepted(await self.request(url, _text(self.render(message))), "errcode")
        return {}


class WeComRobot(DingTalkRobot):
    longest = 2048
    throttled = (45009,)


class DingTalkWork(Channel):
    api_url = "https://oapi.dingtalk.com"
    longest = 1800  # the whole `msg` may be 2,048 bytes
    throttled, expired = (-1, 90002, 90018), (40014, 42001)

    def error_code(self, body: dict[str, Any], field: str) -> Any:
        detail = str(body.get("sub_code", ""))
        return int(detail) if body.get(field) == _SEE_SUB_CODE and detail.isdecimal() else body.get(field)

    def render(self, message: Message) -> str:
        # The same text to one person on one day is reported as sent, and dropped.
        return f"{super().render(message)}\n#{message.id[:8]}"

    async def fetch_token(self, refresh: str | None) -> Grant:
        app = {"appKey": self.config.app_id, "appSecret": self.config.reveal("app_secret")}
        url = f"{self.config.api_url or 'https://api.dingtalk.com'}/v1.0/oauth2/accessToken"
        return await self.grant(url, app, token="accessToken", lifetime="expireIn")

    async def _call(self, name: str, **body: Any) -> dict[str, Any]:
        url = httpx.URL(
            f"{self.url}/topapi/message/corpconversation/{name}", params={"access_token": access_token()}
        )
        return self.accepted(await self.request(url, {"agent_id": self.config.agent_id} | body), "errcode")

    async def send(self, message: Message) -> dict[str, Any]:
        accepted = await self._call(
            "asyncsend_v2", userid_list=message.address, msg=_text(self.render(message))
        )
        task, finished, report = accepted["task_id"], False, dict[str, Any]()
        # It was accepted, so only a report says otherwise.
        with contextlib.suppress(ProbeError, TimeoutError):
            finished, report = await asyncio.wait_for(
                self._report(task), min(time_left() * 0.7, _LONGEST_POLLING)
            )
        if any(report.get(name) for name in _UNDELIVERED):
            raise ProbeError(
                "DingTalk accepted the message but did not deliver it. Tell the user.", callers_fault=True
            )
        return {"message_id": str(task), "delivery": "confirmed" if finished else "unconfirmed"}

    async def _report(self, task: int) -> tuple[bool, dict[str, Any]]:
        """Sending is asynchronous, and the lists of failures are empty until it has finished."""
        while True:
            status = ((await self._call("getsendprogress", task_id=task)).get("progress") or {}).get("status")
            if status not in _UNDER_WAY:
                return status == _FINISHED, (await self._call("getsendresult", task_id=task)).get(
                    "send_result"
                ) or {}
            await asyncio.sleep(_POLL_SECONDS)

    async def recall(self, handle: str) -> None:
        await self._call("recall", msg_task_id=int(handle))
