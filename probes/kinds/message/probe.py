from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from agent_reach import Health, Request
from probes.kinds.base import Effect, Grant, Kind, invalid, network_security, object_schema, text_schema
from probes.kinds.message import dingtalk, email, feishu, slack, webhook
from probes.kinds.message.channel import Channel, Message
from probes.kinds.message.config import MessageAction, MessageConfig
from probes.sandbox.progress import mark_unsent
from probes.schema import SchemaError

_CHANNELS: dict[str, type[Channel]] = {
    "feishu_bot": feishu.FeishuBot,
    "feishu_app": feishu.FeishuApp,
    "dingtalk_bot": dingtalk.DingTalkRobot,
    "dingtalk_app": dingtalk.DingTalkWork,
    "wecom_bot": dingtalk.WeComRobot,
    "slack_bot": slack.SlackWebhook,
    "slack_app": slack.SlackApp,
    "webhook_bot": webhook.StandardWebhook,
    "email_app": email.Email,
}
_ADDED_BYTES = 400  # room for the names and the link that the gateway adds


class MessageProbe(Kind[MessageConfig, MessageAction]):
    """The gateway finds the person, so `invoke` gets a finished Message, or the handle of one to recall."""

    Config = MessageConfig
    Definition = MessageAction
    write_level = 1
    collapses_for = "1m"

    @cached_property
    def channel(self) -> Channel:
        return _CHANNELS[self.config.adapter](self.config)

    def describe(self) -> list[dict[str, Any]]:
        to = text_schema("A person's name or username, never an address", minLength=1, maxLength=200)
        text = text_schema("Plain text", minLength=1)
        where = (
            "Post a message to the group or endpoint"
            if self.config.broadcasts
            else "Send one person a message"
        )
        offered = {
            "send": (
                f"{where} of {self.id}, by {self.config.channel}.",
                object_schema("text", *([] if self.config.broadcasts else ["to"]), text=text, to=to),
            ),
            "send_approval": (
                "Ask a person to approve or deny something. Fetch this call later: result.approval has the answer.",
                object_schema("text", "to", text=text, to=to),
            ),
            "revoke_approval": (
                "Withdraw a question that has not been answered yet.",
                object_schema(
                    "approval_id", approval_id=text_schema("From result.approval.id", format="uuid")
                ),
            ),
        }
        return [
            {
                "name": f"{self.id}_{operation}",
                "description": said,
                "operation": operation,
                "parameters": schema,
            }
            for operation, (said, schema) in offered.items()
        ]

    def default_actions(self) -> list[dict[str, Any]]:
        return self.describe()[:1]

    def effect(self, definition: MessageAction, declared: Effect | None) -> Effect:
        if declared == "read":
            raise SchemaError("a message cannot be a read", "effect")
        return "write"

    def risks(self, definition: MessageAction) -> list[str]:
        return ["external"] if self.config.broadcasts and definition.operation != "revoke_approval" else []

    def validate_action(self, definition: MessageAction, parameters: dict[str, Any]) -> None:
        if parameters != self.default_parameters(definition.operation):
            raise SchemaError("a message action has no `parameters` of its own", "operation")

    def address(self, definition: MessageAction, params: dict[str, Any]) -> str:
        room = self.channel.longest - _ADDED_BYTES
        if len(self.channel.inert(params.get("text", "")).encode()) > room:
            raise invalid("text", f"This channel takes about {room} bytes. Shorten the text.")
        return self.boundary()["Target"]

    def boundary(self) -> dict[str, str]:
        config = self.config
        place = config.address or (
            f"group or endpoint of {self.id}" if config.broadcasts else "direct message"
        )
        return {"Target": f"{config.channel} {place}", "Recipients": ", ".join(config.recipients) or "nobody"}

    def limits(self, definition: MessageAction) -> list[str]:
        sends = (
            f"At most {self.config.sender_rate_limit} messages; a repeat within a minute is not sent again."
        )
        return [] if definition.operation == "revoke_approval" else [sends]

    def target_rates(self) -> tuple[str, ...]:
        return self.channel.rates

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        config, url = self.config, urlsplit(secrets.get("webhook_url") or self.channel.url)
        if config.channel == "email":
            return network_security(
                config.smtp_host,
                authenticated=bool(config.username),
                encrypted=config.smtp_security != "none",
            )
        return network_security(url.hostname, authenticated=True, encrypted=url.scheme == "https")

    async def invoke(self, request: Request) -> Any:
        mark_unsent()
        if "recall" in request.params:
            await self.channel.recall(request.params["recall"])
            return {"recalled": True}
        return {"sent": True, "message_id": None} | await self.channel.send(Message(**request.params))

    async def fetch_token(self, refresh: str | None) -> Grant:
        return await self.channel.fetch_token(refresh)

    async def check(self) -> Health:
        return await self.channel.check()
