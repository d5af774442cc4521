"""An agent at the API, and a person at the admin."""

import html
import json
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import httpx

PASSWORD = "correct horse battery"
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used; building httpx's default one is slow


def http(url, **options):
    return httpx.Client(base_url=url, timeout=60, verify=_TLS, trust_env=False, **options)


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


class Answer(dict):
    """A JSON answer that remembers its HTTP status."""

    def __init__(self, response):
        super().__init__(response.json())
        self.http, self.text, self.headers = response.status_code, response.text, response.headers

    @property
    def refusal(self):
        return self.http, (self["error"] or {}).get("code")


class Agent:
    def __init__(self, url, key):
        self.url, self.key = url, key
        self.client = http(f"{url}/api/v1", headers={"Authorization": f"Bearer {key}"})

    def post(self, path, body, headers=()):
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | dict(headers)
        return Answer(self.client.post(path, content=content, headers=headers))

    def get(self, path, **query):
        return Answer(self.client.get(path, params=query))

    def call(self, action, params=None, *, key=None, **fields):
        body = {"action": action, "params": params or {}, **fields}
        return self.post("/calls", body, {"Idempotency-Key": key} if key else {})

    def result(self, action, params=None):
        answer = self.call(action, params)
        assert answer.http == 200, answer
        return answer["result"]

    def plan(self, *steps, key=None, **fields):
        return self.post("/plans", {"steps": steps, **fields}, {"Idempotency-Key": key} if key else {})

    def wait(self, call):
        return self.get(f"/{'plans' if 'steps' in call else 'calls'}/{call['id']}", wait=30)

    def rpc(self, method, params=None, headers=()):
        """MCP by hand, for what a well-behaved client would not send."""
        message = (
            params
            if method is None
            else json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}})
        )
        headers = {"Content-Type": "application/json", "Accept": "application/json"} | dict(headers)
        return self.client.post(f"{self.url}/mcp", content=message, headers=headers)

    def tool(self, name, arguments=None, **meta):
        answer = self.rpc("tools/call", {"name": name, "arguments": arguments or {}, "_meta": meta})
        return answer.json()["result"]["structuredContent"]

    def status(self, call):
        return self.get(f"/calls/{call['id']}")["status"]

    def tools(self):
        return {tool["name"]: tool for tool in self.get("/tools")["tools"]}


class _Form(HTMLParser):
    """The values that a browser would submit from an admin change form."""

    def __init__(self, page):
        super().__init__()
        self.values, self._open, self._inside = {}, None, False
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        if tag == "form":
            self._inside = found.get("id", "").endswith("_form")
        if not self._inside or "disabled" in found:
            return
        if tag in ("select", "textarea"):
            self._open = (tag, found.get("name"))
        elif tag == "option" and "selected" in found and self._open:
            self.values.setdefault(self._open[1], []).append(found["value"])
        elif tag == "input" and "name" in found and (found.get("type") != "checkbox" or "checked" in found):
            self.values.setdefault(found["name"], []).append(found.get("value", "on" * ("checked" in found)))

    def handle_endtag(self, tag):
        self._open = None if tag in ("select", "textarea") else self._open

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.values[self._open[1]] = data


class Person:
    def __init__(self, url, name, password=PASSWORD):
        self.client = http(url, follow_redirects=True)
        self.client.get("/admin/login/")
        self.post("/admin/login/", username=name, password=password)
        assert "sessionid" in self.client.cookies

    def get(self, path):
        return self.client.get(path)

    def read(self, path):
        response = self.get(path)
        assert response.status_code == 200, (path, response.status_code)
        return html.unescape(response.text)

    def post(self, path, /, **fields):
        return self.client.post(path, data=fields | {"csrfmiddlewaretoken": self.client.cookies["csrftoken"]})

    def upload(self, path, name, content, /, **fields):
        fields["csrfmiddlewaretoken"] = self.client.cookies["csrftoken"]
        return html.unescape(self.client.post(path, data=fields, files={"file": (name, content)}).text)

    def submit(self, path, /, **changes):
        """Open a form, change some fields and save it."""
        return self.submit_page(self.get(path), **changes)

    def submit_page(self, response, /, **changes):
        """Save the form of a page that was fetched earlier."""
        return self.post(str(response.url), **_Form(response.text).values | changes)

    def save(self, path, /, **changes):
        response = self.submit(path, **changes)
        assert response.history, re.findall(r"text-red-\d+[^>]*>\s*([^<\s][^<]*)", response.text)
        return response

    def review(self, call, decision="approve", **fields):
        approval = call["approval"]
        return Answer(
            self.client.post(
                f"/api/v1/approvals/{approval['id']}/reviews",
                json={"decision": decision, "digest": approval["digest"]} | fields,
                headers={"X-CSRFToken": self.client.cookies["csrftoken"]},
            )
        )
