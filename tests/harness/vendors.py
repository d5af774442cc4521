"""Stand-ins for message services. Each checks what its vendor checks, and reports errors as it does."""

import base64
import hashlib
import hmac
import json
import time

from harness.shop import OPEN_TO_SUPPORT

SECRET, HOOK = "SECdemo-secret", "hook-t0ken-1234"
WHSEC = "whsec_" + base64.b64encode(b"k" * 24).decode()
PATHS = "/topapi/message/corpconversation"


def _sign(key, message):
    return base64.b64encode(hmac.new(key, message, hashlib.sha256).digest()).decode()


class Vendors:
    def __init__(self, target):
        self.target, self.sent, self.recalled, self.refusing = target, [], [], None
        self._last_slack = 0
        target.routes["POST"] = target.routes["DELETE"] = self._route

    def probe(self, name, **keys):
        url = self.target.url
        app = {"app_id": "app", "app_secret": SECRET, "api_url": url}
        settings = {
            "feishu_bot": {"webhook_url": f"{url}/feishu/{HOOK}", "secret": SECRET},
            "feishu_app": app,
            "dingtalk_bot": {"webhook_url": f"{url}/robot/send?access_token={HOOK}", "secret": SECRET},
            "dingtalk_app": app | {"agent_id": 7},
            "wecom_bot": {"webhook_url": f"{url}/cgi-bin/webhook/send?key={HOOK}"},
            "slack_bot": {"webhook_url": f"{url}/services/{HOOK}"},
            "slack_app": {"token": SECRET, "api_url": url},
            "webhook_bot": {"webhook_url": f"{url}/standard/{HOOK}", "secret": WHSEC},
        }[name]
        entry = {
            "id": "chat",
            "type": "message",
            "channel": name.partition("_")[0],
            "recipients": ["group:finance"],
        }
        return entry | settings | OPEN_TO_SUPPORT | keys

    def _deliver(self, request, to, text, *, valid, ok, refused):
        if valid and not self.refusing:
            self.sent.append((to, text))
        request.reply(*(ok if valid and not self.refusing else refused))

    def _route(self, request):
        seen = request.seen
        path, body, bearer = seen.path, seen.body and seen.json, seen.headers["Authorization"]
        query = {name: values[0] for name, values in seen.query.items()}
        feishu = {"ok": (200, {"code": 0, "data": {"message_id": "om_1"}}), "refused": (200, {"code": 19021})}
        ding = {
            "ok": (200, {"errcode": 0, "task_id": 41}),
            "refused": (200, {"errcode": 310000, "errmsg": seen.target}),
        }
        if path.endswith(("/internal", "/accessToken")):
            token = "app-t0ken" if SECRET in body.values() else None
            request.reply(
                200, {"tenant_access_token": token, "expire": 7200, "accessToken": token, "expireIn": 7200}
            )
        elif seen.method == "DELETE" or path.endswith(("/recall", "/chat.delete")):
            self.recalled.append(body or path)
            request.reply(200, {"code": 0, "errcode": 0, "ok": True})
        elif path == f"/feishu/{HOOK}":
            signed = body["sign"] == _sign(f"{body['timestamp']}\n{SECRET}".encode(), b"")
            fresh = isinstance(body["timestamp"], str) and abs(int(body["timestamp"]) - time.time()) < 3600
            self._deliver(request, None, body["content"]["text"], valid=signed and fresh, **feishu)
        elif path == "/open-apis/im/v1/messages":
            kind = "email" if "@" in body["receive_id"] else "open_id"
            valid = (bearer, query["receive_id_type"]) == ("Bearer app-t0ken", kind) and len(
                body["uuid"]
            ) <= 50
            self._deliver(
                request, body["receive_id"], json.loads(body["content"])["text"], valid=valid, **feishu
            )
        elif path == "/robot/send":
            signed = query["sign"] == _sign(SECRET.encode(), f"{query['timestamp']}\n{SECRET}".encode())
            valid = (
                signed
                and query["access_token"] == HOOK
                and abs(int(query["timestamp"]) / 1000 - time.time()) < 3600
            )
            self._deliver(request, None, body["text"]["content"], valid=valid and "at" not in body, **ding)
        elif path == f"{PATHS}/asyncsend_v2":
            valid = (
                query["access_token"] == "app-t0ken"
                and len(json.dumps(body["msg"], ensure_ascii=False).encode()) <= 2048
            )
            self._deliver(request, body["userid_list"], body["msg"]["text"]["content"], valid=valid, **ding)
        elif path == f"{PATHS}/getsendprogress":
            request.reply(200, {"errcode": 0, "progress": {"progress_in_percent": 100, "status": 2}})
        elif path == "/cgi-bin/webhook/send":
            text = body["text"]["content"]
            self._deliver(
                request, None, text, valid=query["key"] == HOOK and len(text.encode()) <= 2048, **ding
            )
        elif path in (f"/services/{HOOK}", "/chat.postMessage"):
            paced, self._last_slack = time.monotonic() - self._last_slack > 0.9, time.monotonic()
            hook = {
                "ok": (200, b"ok", {"Content-Type": "text/plain"}),
                "refused": (410, b"channel_is_archived"),
            }
            api = {
                "ok": (200, {"ok": True, "channel": "D1", "ts": "1.2"}),
                "refused": (200, {"ok": False, "error": "no"}),
            }
            valid = (
                paced and body["mrkdwn"] is False and ("channel" not in body or bearer == f"Bearer {SECRET}")
            )
            self._deliver(request, body.get("channel"), body["text"], valid=valid, **api if bearer else hook)
        elif path == f"/standard/{HOOK}":
            signed = f"{seen.headers['webhook-id']}.{seen.headers['webhook-timestamp']}.".encode() + seen.body
            valid = seen.headers["webhook-signature"] == f"v1,{_sign(b'k' * 24, signed)}"
            self._deliver(request, None, body["data"]["text"], valid=valid, ok=(204,), refused=(410,))
        else:
            request.reply(200, {"errcode": 0, "ok": True, "send_result": {}})
