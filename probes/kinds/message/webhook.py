"""An endpoint that follows the Standard Webhooks specification."""

import base64
import hmac
import time
from typing import Any

from agent_reach import exact_json
from probes.kinds.message.channel import Channel, Message


class StandardWebhook(Channel):
    def inert(self, text: str) -> str:
        return text  # a program reads it, as a JSON string

    async def send(self, message: Message) -> dict[str, Any]:
        body = {"type": "reach.message", "data": {"text": message.text, "link": message.link or None}}
        timestamp = str(int(time.time()))
        signed = f"{message.id}.{timestamp}.{exact_json.dumps(body)}".encode()
        signature = base64.b64encode(hmac.digest(self.config.signing_key(), signed, "sha256")).decode()
        headers = {
            "webhook-id": message.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{signature}",
        }
        answer = await self.request(self.url, body, **headers)
        if not 200 <= answer.status < 300:
            raise self.refusal(answer, None)
        return {}
