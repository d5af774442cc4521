"""An endpoint that follows the Standard Webhooks specification."""

from typing import Any

from agent_reach import exact_json
from agent_reach.events import signed_headers
from probes.kinds.message.channel import Channel, Message


class StandardWebhook(Channel):
    def inert(self, text: str) -> str:
        return text  # a program reads it, as a JSON string

    async def send(self, message: Message) -> dict[str, Any]:
        body = {"type": "reach.message", "data": {"text": message.text, "link": message.link or None}}
        headers = signed_headers(self.config.reveal("secret"), message.id, exact_json.dumps(body))
        answer = await self.request(self.url, body, **headers)
        if not 200 <= answer.status < 300:
            raise self.refusal(answer, None)
        return {}
