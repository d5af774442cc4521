"""A stand-in for a company's HTTP API that records what it receives."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query)

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.seen = Received(self.command, self.path, self.headers, body)
        self.server.received.append(self.seen)
        routes = self.server.routes
        route = routes.get(f"{self.command} {self.seen.path}") or routes.get(self.command)
        with contextlib.suppress(ConnectionError):
            route(self) if route else self.reply(200, {"path": self.seen.path})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_QUERY = handle_any

    def reply(self, status, body=b"", headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | dict(headers)).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


class Target(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.received, self.routes = [], {}
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, route, status, body=b"", headers=()):
        """`route` is a method, or a method and a path."""
        self.routes[route] = lambda request: request.reply(status, body, headers)

    def hang(self, route):
        self.routes[route] = lambda request: self.closing.wait(60)

    @property
    def writes(self):
        return [request for request in self.received if request.method != "GET"]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
