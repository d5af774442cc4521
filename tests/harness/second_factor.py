"""An authenticator app."""

import base64
import hmac
import re
import time

PAGE = "/admin/second-factor/"


def code_for(secret, step=0):
    digest = hmac.digest(base64.b32decode(secret), (int(time.time()) // 30 + step).to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def add_app(person):
    """Returns the app's secret, and the recovery codes."""
    form = person.get(PAGE)
    secret = re.search(r'id="secret">(\w+)', form.text)[1]
    form = person.submit_page(form, code="12")
    assert "not right" in form.text and secret in form.text
    codes = re.findall(
        r"\b\d{8}\b",
        person.submit_page(form, code=code_for(secret)).text.split('<pre class="value">')[1][:120],
    )
    assert len(codes) == 10
    return secret, codes


def is_let_in(person):
    return person.get("/admin/").url.path == "/admin/"
