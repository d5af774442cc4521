"""Slack's side of a press."""

import json
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from slack_sdk import WebClient
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse

from approvals.models import Review
from probes import proxy
from probes.models import Probe
from reach_platform.chat import presses
from reach_platform.gateway import notifications


def callback(request: HttpRequest, via: Probe, secrets: dict[str, str]) -> HttpResponse:
    secret = secrets.get("signing_secret")
    if not (secret and SignatureVerifier(secret).is_valid_request(request.body, dict(request.headers))):
        raise PermissionError
    if payload := QueryDict(request.body).get("payload"):  # without one, Slack is checking the certificate
        handle(via, json.loads(str(payload)))
    return HttpResponse()


def handle(via: Probe, payload: dict[str, Any]) -> None:
    """Open, and typing a reason, arrive here too. They are no vote."""
    action = payload["actions"][0] if payload.get("type") == "block_actions" else {}
    if action.get("action_id") not in Review.Decision.values:
        return
    place, user = payload["container"], payload["user"]["id"]
    typed = ((payload.get("state") or {}).get("values", {}).get("reason") or {}).get("reason") or {}
    press = presses.Press(
        card=str(action["value"]),
        message_id=f"{place['channel_id']} {place['message_ts']}",
        # On Enterprise Grid, an approver's own team may be another one of the same company.
        workspaces=[payload[key]["id"] for key in ("team", "enterprise") if payload.get(key)],
        person_ids=[user],
        decision=Review.Decision(action["action_id"]),
        reason=str(typed.get("value") or ""),
    )
    refuse = partial(notifications.answer_press, via, channel=place["channel_id"], person=user)
    has_counted, said = presses.vote_in_time(via, press, refuse_later=refuse) or (True, "")
    if not has_counted:
        refuse(said)


def listen(
    via: Probe,
    secrets: dict[str, str],
    *,
    announce: Callable[[], None],
    receive: Callable[[dict[str, Any]], Any],
) -> None:
    class Client(SocketModeClient):
        def issue_new_wss_url(self) -> str:
            announce()
            return super().issue_new_wss_url()

    def on_request(client: Any, request: Any) -> None:
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        if request.type == "interactive":
            receive(request.payload)

    (quiet := logging.getLogger("slack_sdk")).setLevel(
        logging.CRITICAL
    )  # its lines can hold the socket's ticket
    url: str = via.kind.channel.url  # type: ignore[attr-defined]
    web = WebClient(base_url=f"{url}/", proxy=proxy.proxy_for(url), retry_handlers=[], logger=quiet)
    client = Client(secrets["app_token"], logger=quiet, web_client=web, proxy=proxy.proxy_for(url))
    client.socket_mode_request_listeners.append(on_request)
    client.connect()
    threading.Event().wait()
