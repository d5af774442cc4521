"""A target behind OAuth."""

import time
from urllib.parse import parse_qsl

from harness.shop import direct_write, get_order, shop


class Provider:
    """Issues one valid access token at a time. Each refresh token works once."""

    def __init__(self, target):
        self.target, self.issued, self.lifetime, self.valid = target, [], 3600, None
        target.routes |= {"POST /token": self.issue, "GET": self.guard, "POST": self.guard}

    def issue(self, request):
        form = dict(parse_qsl(request.seen.body.decode()))
        if form.get("refresh_token", f"refresh-{len(self.issued)}") != f"refresh-{len(self.issued)}":
            return request.reply(400, {"error": "invalid_grant"})
        self.issued.append((form, request.headers["Authorization"]))
        time.sleep(0.2)
        self.valid = f"access-{len(self.issued)}"
        tokens = {"access_token": self.valid, "refresh_token": f"refresh-{len(self.issued)}"}
        return request.reply(200, tokens | {"expires_in": self.lifetime})

    def guard(self, request):
        sent = request.headers["Authorization"]
        request.reply(200 if sent == f"Bearer {self.valid}" else 401, {"you_sent": sent})

    def probe(self, auth=(), **keys):
        client = {"type": "oauth2", "token_endpoint": f"{self.target.url}/token", "client_id": "a b"}
        auth = client | {"client_secret": "s3cret/+"} | dict(auth)
        return shop(self.target, get_order(), direct_write(), auth=auth, **keys)
