"""The local proxy. Requests to a probe's host go to the gateway, and others go on unread."""

import base64
import hmac
import json
import re
import secrets
import socket
import socketserver
import ssl
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from http import HTTPStatus
from itertools import chain
from typing import Any

import h11
import httpx

from reach_platform.cli.run import tunnels
from reach_platform.cli.run.sign_in import Credential
from reach_platform.home import UserError

Headers = list[tuple[bytes, bytes]]
Origin = tuple[str, str, int]
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"transfer-encoding",
    b"te",
    b"expect",
}
_BUFFERED = 1024 * 1024  # the gateway takes no longer body, except from git


def origin_of(url: httpx.URL) -> Origin:
    return (
        url.scheme,
        url.raw_host.decode().removesuffix("."),
        url.port or (443 if url.scheme == "https" else 80),
    )


@dataclass(frozen=True)
class Routing:
    gateway: httpx.Client
    credential: Credential
    probes: set[Origin]
    tls: ssl.SSLContext
    allowed: list[str] | None  # the other hosts, or None for all


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size, block_on_close = True, 128, False

    def __init__(self, routing: Routing) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.routing, secret = routing, secrets.token_hex(16)
        self.url = f"http://reach:{secret}@127.0.0.1:{self.server_address[1]}"
        self.authorization = b"Basic " + base64.b64encode(f"reach:{secret}".encode())


@lru_cache
def _direct(proxy: str | None) -> httpx.Client:
    """Only for plain HTTP, so it needs no roots."""
    return httpx.Client(
        proxy=proxy, trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), timeout=None
    )


class _Connection(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.http, self.tunnelled_to = h11.Connection(h11.SERVER), ""
        with suppress(
            OSError, httpx.HTTPError, h11.LocalProtocolError
        ):  # in mid-answer, cutting it is all that is left
            try:
                while isinstance(request := self._next(), h11.Request) and self._serve(request):
                    if self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                        self.http.start_next_cycle()
            except (h11.RemoteProtocolError, httpx.InvalidURL, UnicodeError):
                self._refuse(400, "This is not HTTP/1.1, which is all that `reach run` speaks.")
        self.request.close()

    def _next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self.http.they_are_waiting_for_100_continue:
                self._send(h11.InformationalResponse(status_code=100, headers=[]))
            self.http.receive_data(self.request.recv(262144))
        return event

    def _body(self) -> Iterator[bytes]:
        while self.http.their_state is h11.SEND_BODY and isinstance(event := self._next(), h11.Data):
            yield bytes(event.data)

    def _send(self, *events: Any) -> None:
        self.request.sendall(b"".join(self.http.send(event) or b"" for event in events))

    def _refuse(self, status: int, message: str, *more: tuple[bytes, bytes]) -> None:
        body = json.dumps({"message": message}).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *more]
        head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
        self._send(head, h11.Data(data=body), h11.EndOfMessage())

    def _serve(self, request: h11.Request) -> bool:
        """Whether the connection goes on."""
        given = dict(request.headers).get(b"proxy-authorization", b"")
        if request.http_version.startswith(b"2"):
            raise h11.RemoteProtocolError("HTTP/2")
        if not (self.tunnelled_to or hmac.compare_digest(given, self.server.authorization)):
            for _ in self._body():  # git asks again on the same connection, with the credential
                pass
            self._refuse(
                407,
                "Only the program under `reach run` may use this proxy.",
                (b"proxy-authenticate", b'Basic realm="reach"'),
            )
        elif request.method == b"CONNECT" and not self.tunnelled_to:
            list(self._body())
            return self._connect(httpx.URL(f"https://{request.target.decode()}"))
        else:
            self._request(request)
        return self.http.our_state is h11.DONE and self.http.their_state is h11.DONE

    def _is_allowed(self, host: str) -> bool:
        allowed = self.server.routing.allowed
        if allowed is None or any(fnmatchcase(host, pattern.lower()) for pattern in allowed):
            return True
        self._refuse(403, f"{host} is no probe's host. `reach run --allow {host}` would let it through.")
        return False

    def _connect(self, url: httpx.URL) -> bool:
        _, host, port = origin_of(url)
        routing, established = self.server.routing, h11.Response(status_code=200, headers=[], reason="OK")
        # Some programs tunnel plain HTTP too.
        if scheme := next((one for one in ("https", "http") if (one, host, port) in routing.probes), None):
            self._send(established)
            early, self.http = self.http.trailing_data[0], h11.Connection(h11.SERVER)
            if scheme == "https":
                self.request = routing.tls.wrap_socket(self.request, server_side=True)
            elif early:
                self.http.receive_data(early)
            self.tunnelled_to = (
                f"{scheme}://{url.copy_with(scheme='x', host=host, port=port).netloc.decode()}"
            )
            return True
        if self._is_allowed(host):
            try:
                target = tunnels.connect(host, port)
            except OSError as error:
                self._refuse(502, f"{host} cannot be reached: {error}.")
                return False
            with target:
                self._send(established)
                target.sendall(self.http.trailing_data[0])
                tunnels.splice(self.request, target)
        return False

    def _request(self, request: h11.Request) -> None:
        target = self.tunnelled_to + request.target.decode()
        origin, headers = (
            origin_of(httpx.URL(target)),
            [pair for pair in request.headers if pair[0] not in _HOP_BY_HOP],
        )
        try:
            if origin in self.server.routing.probes:
                answer = self._to_gateway(request.method.decode(), target, headers)
            elif origin[0] == "http" and self._is_allowed(origin[1]):
                onward = httpx.Request(
                    request.method.decode(), target, headers=headers, content=self._content()
                )
                answer = _direct(tunnels.outer_proxy(*origin)).send(onward, stream=True)
            else:
                raise h11.RemoteProtocolError("not for a proxy") if origin[0] != "http" else ConnectionError
        except (httpx.TransportError, UserError) as error:
            return self._refuse(502, f"`reach run` got no answer: {error or type(error).__name__}")
        return self._relay(answer)

    def _content(self) -> bytes | Iterator[bytes]:
        """A short body is read whole, so that it can be sent again."""
        start, pieces = b"", self._body()
        for piece in pieces:
            if len(start := start + piece) > _BUFFERED:
                return chain([start], pieces)
        return start

    def _to_gateway(self, method: str, target: str, headers: Headers) -> httpx.Response:
        routing, content = self.server.routing, self._content()
        url = f"{routing.gateway.base_url}via/-/{target.replace('://', '/', 1)}"
        sent = httpx.Headers(
            [pair for pair in headers if pair[0] not in (b"host", b"authorization", b"cookie")]
        )
        sent["Authorization"] = routing.credential.header

        def ask(**more: str) -> httpx.Response:
            onward = httpx.Request(method, url, headers=[*sent.items(), *more.items()], content=content)
            return routing.gateway.send(onward, stream=True)

        # git is told of a wait in its own protocol. For any other program, the person is told here, at once.
        if not isinstance(content, bytes) or target.endswith("/git-receive-pack"):
            return ask()
        preferred, answer = sent.pop("prefer", ""), ask(prefer="wait=0")
        if answer.status_code != 403 or "reach-call-id" not in answer.headers:
            return answer
        body = answer.read()
        if not (waiting := re.search(rb'"code":"pending_approval".*"url":"([!#-~]+)"', body)):
            return answer
        print(
            f"reach: {method} {httpx.URL(target).path} waits for approval: {waiting[1].decode()}",
            file=sys.stderr,
            flush=True,
        )
        is_repeat, answer = "reach-repeated" in answer.headers, ask(prefer=preferred or "wait=55")
        if not is_repeat:
            answer.headers.pop("reach-repeated", None)
        return answer

    def _relay(self, answer: httpx.Response) -> None:
        headers = [pair for pair in answer.headers.raw if pair[0].lower() not in _HOP_BY_HOP]
        try:
            self._send(
                h11.Response(status_code=answer.status_code, headers=headers, reason=answer.reason_phrase)
            )
            for piece in [answer.content] if answer.is_stream_consumed else answer.iter_raw():
                self._send(h11.Data(data=piece))
            self._send(h11.EndOfMessage())
        finally:
            answer.close()
