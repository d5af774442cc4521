"""Feishu's side of a press. Its SDK takes seconds to load, so only the socket uses it."""

import base64
import hashlib
import hmac
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext as _

from approvals.models import Review
from probes.models import Probe
from reach_platform.chat import presses
from reach_platform.gateway import notifications

_OLDEST = 300  # seconds


def _decrypted(text: str, key: str) -> Any:
    sealed = base64.b64decode(text)
    cipher = Cipher(algorithms.AES(hashlib.sha256(key.encode()).digest()), modes.CBC(sealed[:16])).decryptor()
    unpadder = padding.PKCS7(128).unpadder()
    return json.loads(unpadder.update(cipher.update(sealed[16:]) + cipher.finalize()) + unpadder.finalize())


def _is_signed(request: HttpRequest, key: str) -> bool:
    stamp, nonce = (request.headers.get(f"X-Lark-Request-{name}", "") for name in ("Timestamp", "Nonce"))
    expected = hashlib.sha256(f"{stamp}{nonce}{key}".encode() + request.body).hexdigest()
    return hmac.compare_digest(expected.encode(), request.headers.get("X-Lark-Signature", "").encode())


def callback(request: HttpRequest, via: Probe, secrets: dict[str, str]) -> HttpResponse:
    key, token = secrets.get("encrypt_key"), secrets.get("verification_token")
    try:
        body = json.loads(request.body)
        event = _decrypted(body["encrypt"], key) if key else body
        given, is_challenge = (
            str((event.get("header") or event).get("token")),
            event.get("type") == "url_verification",
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise PermissionError from None  # one answer for all, so that none says how far decrypting got
    if not (key or token) or (token and not hmac.compare_digest(given.encode(), token.encode())):
        raise PermissionError
    if is_challenge:  # which Feishu does not sign
        return JsonResponse({"challenge": event["challenge"]})
    # In seconds, whether it is given in milliseconds or in microseconds.
    is_fresh = abs(time.time() - int(str(event["header"]["create_time"])[:10])) <= _OLDEST
    if not is_fresh or (key and not _is_signed(request, key)):
        raise PermissionError
    return JsonResponse(handle(via, event))


def handle(via: Probe, payload: dict[str, Any]) -> dict[str, Any]:
    header, event = payload["header"], payload["event"]
    action = event["action"] if header["event_type"] == "card.action.trigger" else {}
    value = action.get("value") or {}
    if value.get("decision") not in Review.Decision.values or header["app_id"] != via.kind.config.app_id:
        return {}
    press = presses.Press(
        card=str(value["card"]),
        message_id=str(event["context"]["open_message_id"]),
        workspaces=[header["tenant_key"]],
        person_ids=[
            str(event["operator"][kind])
            for kind in ("open_id", "union_id", "user_id")
            if event["operator"].get(kind)
        ],
        decision=Review.Decision(value["decision"]),
        reason=str((action.get("form_value") or {}).get("reason") or ""),
    )
    # A user_id is unique only within its tenant, and a group can have people of other tenants.
    if event["operator"].get("tenant_key") not in (None, header["tenant_key"]):
        press = replace(press, workspaces=[], person_ids=[])
    refuse = partial(notifications.answer_press, via, channel=str(event["operator"]["open_id"]), person="")
    if (outcome := presses.vote_in_time(via, press, refuse_later=refuse)) is None:
        return {"toast": {"type": "info", "content": _("Received. The card will show the outcome.")}}
    has_counted, said = outcome
    return {"toast": {"type": "success" if has_counted else "error", "content": said}}


def listen(
    via: Probe,
    secrets: dict[str, str],
    *,
    announce: Callable[[], None],
    receive: Callable[[dict[str, Any]], Any],
) -> None:
    import lark_oapi as lark
    from lark_oapi.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse

    class Client(lark.ws.Client):
        def _get_conn_url(self) -> str:
            _off_the_loop(announce)
            return str(super()._get_conn_url())

    def on_press(event: Any) -> Any:
        return P2CardActionTriggerResponse(
            _off_the_loop(lambda: receive(json.loads(lark.JSON.marshal(event))))
        )

    handler = lark.EventDispatcherHandler.builder("", "").register_p2_card_action_trigger(on_press).build()
    domain: str = via.kind.channel.url.removesuffix("/open-apis")  # type: ignore[attr-defined]
    quiet = lark.LogLevel.CRITICAL  # its lines can hold the socket's ticket
    Client(via.kind.config.app_id, secrets["app_secret"], quiet, handler, domain).start()


def _off_the_loop(work: Callable[[], Any]) -> Any:
    """Django refuses to query on the thread of an event loop."""
    return _thread.submit(work).result()


_thread = ThreadPoolExecutor(1)
