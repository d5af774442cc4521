"""Stand-ins for Slack and Feishu that keep cards, and press their buttons as the vendors document it."""

import base64
import hashlib
import json
import queue
import threading
import time
from urllib.parse import urlencode

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from slack_sdk.signature import SignatureVerifier
from websockets.sync.server import serve

from harness.clients import http
from harness.programs import eventually

SIGNING, TOKEN, KEY = "signing-secret-1", "verification-t0ken", "encrypt-key-123"


class Socket:
    def __init__(self):
        self.connections = queue.Queue()
        self._done = threading.Event()
        self._server = serve(self._hold, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/link?device_id=1&service_id=2"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _hold(self, connection):
        self.connections.put(connection)
        self._done.wait(180)

    def close(self):
        self._done.set()
        self._server.shutdown()


class Chat:
    def __init__(self, target, site):
        self.target, self.gateway, self.socket = target, http(site.url), Socket()
        self.site = site
        self.cards, self.told, self.is_down = {}, [], False
        target.routes["POST"] = target.routes["PATCH"] = self._route

    def _route(self, request):
        request.reply(*((429, {}) if self.is_down else (200, self.answer(request.seen))))

    def card_for(self, address, saying="", number=0):
        """Its message's id, and its text."""

        def matching():
            sent = [
                (name, json.dumps(card, ensure_ascii=False))
                for name, (to, card) in list(self.cards.items())
                if to == address
            ]
            return [pair for pair in sent[number : number + 1] if saying in pair[1]]

        eventually(matching, timeout=40)
        name, text = matching()[0]
        # Unlike a person, a test could press before the gateway has stored the vendor's answer.
        stored = f"""SELECT 1 FROM gateway_notice JOIN probes_probe ON probes_probe.id = via_id
            WHERE probes_probe.state = 'active' AND message_id IN ('{name}', 'D1 {name}')"""
        eventually(lambda: self.site.sql(stored), timeout=40)
        return name, text

    def was_told(self, words):
        eventually(lambda: any(words in text for _to, text in self.told), timeout=40)
        return next(to for to, text in self.told if words in text)


class Slack(Chat):
    def probe(self, **keys):
        entry = {
            "id": "chat",
            "type": "message",
            "channel": "slack",
            "token": "xoxb-t0ken",
            "api_url": self.target.url,
        }
        return entry | {"signing_secret": SIGNING} | keys

    def answer(self, seen):
        if seen.path == "/apps.connections.open":
            return {"ok": seen.headers["Authorization"] == "Bearer xapp-t0ken", "url": self.socket.url}
        body = seen.json
        if seen.path == "/chat.update":
            self.cards[body["ts"]] = (self.cards[body["ts"]][0], body["blocks"])
        elif "blocks" in body:
            self.cards[ts := f"1.{len(self.cards)}"] = (body["channel"], body["blocks"])
            return {"ok": True, "channel": "D1", "ts": ts}
        elif "text" in body:
            self.told.append((body.get("user", body["channel"]), body["text"]))
        return {"ok": True, "team_id": "T1", "enterprise_id": "E1", "channel": "D1", "ts": "0.1"}

    def payload(self, card, name="approve", user="UFIONA", reason=None, **changes):
        button = self.cards[card][1][-1]["elements"][-1] | {"action_id": name}
        return {
            "type": "block_actions",
            "user": {"id": user, "team_id": "T1"},
            "team": {"id": "T1"},
            "enterprise": None,
            "container": {"type": "message", "channel_id": "D1", "message_ts": card},
            "state": {"values": {"reason": {"reason": {"type": "plain_text_input", "value": reason}}}},
            "actions": [button],
        } | changes

    def press(self, *arguments, secret=SIGNING, age=0, **changes):
        body, stamp = (
            urlencode({"payload": json.dumps(self.payload(*arguments, **changes))}),
            str(int(time.time() - age)),
        )
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return self.gateway.post("/chat/chat", content=body, headers=headers).status_code


class Feishu(Chat):
    def probe(self, **keys):
        entry = {
            "id": "chat",
            "type": "message",
            "channel": "feishu",
            "app_id": "cli_1",
            "app_secret": "app-secret-1",
        }
        return entry | {"api_url": self.target.url} | keys

    def answer(self, seen):
        body = seen.json
        if seen.path == "/callback/ws/endpoint":
            return (
                {"code": 0, "data": {"URL": self.socket.url}}
                if body["AppSecret"] == "app-secret-1"
                else {"code": 403}
            )
        name = f"om_{len(self.cards)}"
        if seen.method == "PATCH":
            name = seen.path.rpartition("/")[2]
            self.cards[name] = (self.cards[name][0], json.loads(body["content"]))
        elif body.get("msg_type") == "interactive":
            self.cards[name] = (body["receive_id"], json.loads(body["content"]))
        elif "receive_id" in body:
            self.told.append((body["receive_id"], body["content"]))
        sent = {"message_id": name, "sender": {"tenant_key": "tenant"}}
        return {"code": 0, "tenant_access_token": "app-t0ken", "expire": 7200, "data": sent}

    def payload(self, card, name="approve", *, reason="", tenant="tenant", age=0):
        [form] = [one for one in self.cards[card][1]["body"]["elements"] if one["tag"] == "form"]
        [button] = [one for one in form["elements"] if one["name"] == name]
        header = {
            "event_type": "card.action.trigger",
            "app_id": "cli_1",
            "tenant_key": tenant,
            "token": TOKEN,
        }
        event = {
            "operator": {"tenant_key": tenant, "user_id": "f1", "open_id": "ou_fiona", "union_id": "on_f"},
            "action": {
                "tag": "button",
                "value": button["behaviors"][0]["value"],
                "form_value": {"reason": reason},
            },
            "context": {"open_message_id": card, "open_chat_id": "oc_1"},
        }
        return {
            "schema": "2.0",
            "header": header | {"create_time": f"{int(time.time() - age)}000000"},
            "event": event,
        }

    def sealed(self, payload, key=KEY):
        """The body and the headers of a callback."""
        padder, start = padding.PKCS7(128).padder(), b"0123456789abcdef"
        cipher = Cipher(algorithms.AES(hashlib.sha256(KEY.encode()).digest()), modes.CBC(start)).encryptor()
        secret = start + cipher.update(padder.update(json.dumps(payload).encode()) + padder.finalize())
        body, stamp = (
            json.dumps({"encrypt": base64.b64encode(secret).decode()}).encode(),
            str(int(time.time())),
        )
        signature = hashlib.sha256(f"{stamp}n{key}".encode() + body).hexdigest()
        return body, {
            "X-Lark-Request-Timestamp": stamp,
            "X-Lark-Request-Nonce": "n",
            "X-Lark-Signature": signature,
        }

    def post(self, payload, key=KEY):
        body, headers = self.sealed(payload, key)
        return self.gateway.post("/chat/chat", content=body, headers=headers)
