"""A sample legacy console, and an outbox that stands in for Feishu and shows what was sent."""

import html
import json
from urllib.parse import parse_qs

from reach_platform.demo.serving import Handler


class _Pages(Handler):
    def send_page(self, title: str, body: str) -> None:
        head = (
            f"<!doctype html><meta charset=utf-8><title>{title}</title><body style='font-family: sans-serif'>"
        )
        self.send(200, f"{head}<h1>{title}</h1>{body}".encode(), "text/html")


def console(password: str) -> type[Handler]:
    parcels = {"P-1001": "held", "P-1002": "held"}

    class Console(_Pages):
        def do_GET(self) -> None:
            if f"console={password}" not in self.headers.get("Cookie", ""):
                fields = "<input name=user><input name=password type=password>"
                return self.send_page("Sign in", f"<form method=post>{fields}<button>Sign in</button></form>")
            rows = "".join(
                f"<tr><td>{name}<td>{state}<td><button name=release value={name}>Release {name}</button>"
                for name, state in parcels.items()
            )
            return self.send_page("Warehouse console", f"<form method=post><table>{rows}</table></form>")

        def do_POST(self) -> None:
            form = {name: values[0] for name, values in parse_qs(self.body().decode()).items()}
            if form.get("release") in parcels and f"console={password}" in self.headers.get("Cookie", ""):
                parcels[form["release"]] = "released"
            self.send_response(303)
            self.send_header("Location", "/")
            if form.get("password") == password:
                self.send_header("Set-Cookie", f"console={password}; HttpOnly")
            self.end_headers()

    return Console


def outbox() -> type[Handler]:
    sent: list[tuple[str, str]] = []

    class Outbox(_Pages):
        def do_GET(self) -> None:
            items = "".join(
                f"<h3>To {html.escape(to)}</h3><pre>{html.escape(text)}</pre>" for to, text in sent[::-1]
            )
            self.send_page("Outbox", items or "Nothing has been sent.")

        def do_POST(self) -> None:
            body = json.loads(self.body())
            if "receive_id" in body:
                sent.append((body["receive_id"], json.loads(body["content"])["text"]))
            self.send_json(200, {"code": 0, "tenant_access_token": "demo-token", "expire": 7200, "data": {}})

    return Outbox
