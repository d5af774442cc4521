"""Events that the gateway posts, signed as Standard Webhooks."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from agent_reach import exact_json
from agent_reach.answers import Call, Plan, ReachError


@dataclass(frozen=True)
class Event:
    id: str  # the same when an event is sent again
    type: str
    call: Call | None  # of `call.ended`
    plan: Plan | None = None  # of `plan.ended`


def _webhook(secret: str) -> Webhook:
    """A bad secret is the receiver's own mistake, so it must not pass for a forged event."""
    with contextlib.suppress(ValueError, AttributeError):
        if key := base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True):
            return Webhook(key)
    raise ValueError("The secret must be whsec_ followed by Base64, as in the agent's `events.secret`.")


def verify_event(body: bytes | str, headers: Mapping[str, str], secret: str) -> Event:
    """`body` is the request's, exactly as it came. Raises ReachError if it is forged or over five minutes old."""
    named = {name.lower(): value for name, value in headers.items()}
    try:
        _webhook(secret).verify(body, named, json_parse=False)
    except WebhookVerificationError as error:
        raise ReachError("bad_signature", f"{error}.") from None
    event = exact_json.loads(body)
    if event["type"] == "plan.ended":
        return Event(named["webhook-id"], event["type"], None, Plan.of(event["data"]))
    return Event(named["webhook-id"], event["type"], Call.of(event["data"]))


def signed_headers(secret: str, event_id: str, body: str) -> dict[str, str]:
    now = datetime.now(UTC)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(event_id, now, body),
    }
