"""The person's credential at the gateway: a key, or a sign-in in the browser, as an MCP client would make."""

import base64
import hashlib
import secrets
import sys
import threading
import time
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from reach_platform.home import UserError

_SIGN_IN_SECONDS, _RENEWED_EARLY = 300, 60


class Credential:
    def __init__(self, http: httpx.Client, key: str) -> None:
        self._http, self._lock = http, threading.Lock()
        self._token, self._refresh, self._until = key, dict[str, str](), float("inf")
        if not key:
            self._sign_in()

    @property
    def header(self) -> str:
        with self._lock:
            if time.time() > self._until:
                self._redeem(self._refresh)
            return f"Bearer {self._token}"

    def _redeem(self, grant: dict[str, str]) -> None:
        answer = self._http.post("/oauth/token", data=grant)
        if answer.status_code != 200:
            raise UserError("The sign-in was refused, or has ended. Start `reach run` again.")
        tokens = answer.json()
        self._token, self._until = tokens["access_token"], time.time() + tokens["expires_in"] - _RENEWED_EARLY
        self._refresh = {
            "grant_type": "refresh_token",
            "refresh_token": tokens["refresh_token"],
            "client_id": grant["client_id"],
        }

    def _sign_in(self) -> None:
        verifier, state, returned = secrets.token_urlsafe(48), secrets.token_urlsafe(16), dict[str, str]()

        class Callback(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if (query := dict(parse_qsl(urlsplit(self.path).query))).get("state") == state:
                    returned.update(query)
                self.send_response(200)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(b"You can close this page.")

            def log_message(self, *_: Any) -> None:
                pass

        with HTTPServer(("127.0.0.1", 0), Callback) as server:
            back = f"http://127.0.0.1:{server.server_port}/callback"
            client = {
                "client_name": "reach run",
                "redirect_uris": [back],
                "token_endpoint_auth_method": "none",
            }
            registered = self._http.post(
                "/oauth/register", json=client | {"grant_types": ["authorization_code", "refresh_token"]}
            )
            if not registered.is_success:
                raise UserError(
                    "This gateway offers no sign-in for programs. Set REACH_KEY to a personal key."
                )
            ours = {"client_id": registered.json()["client_id"], "redirect_uri": back}
            challenge = (
                base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
            )
            asked = {
                "response_type": "code",
                "state": state,
                "code_challenge": challenge,
                "code_challenge_method": "S256",
            }
            link = f"{self._http.base_url.join('oauth/authorize')}?{urlencode(ours | asked)}"
            print(f"REACH_KEY is not set, so sign in: {link}", file=sys.stderr, flush=True)
            webbrowser.open(link)
            server.timeout, until = 1, time.monotonic() + _SIGN_IN_SECONDS
            while not returned and time.monotonic() < until:
                server.handle_request()
        if "code" not in returned:
            raise UserError("Nobody signed in, or the sign-in was declined.")
        self._redeem(
            ours | {"grant_type": "authorization_code", "code": returned["code"], "code_verifier": verifier}
        )
