"""`reach mcp`: relays a desktop client's standard input and output to the gateway's `/mcp`."""

import base64
import json
import os
import sys
import threading
from contextlib import suppress
from typing import Annotated, Any

import httpx
import typer

from reach_platform.home import UserError

commands = typer.Typer()
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_PARSE_ERROR, _INTERNAL_ERROR = -32700, -32603


def _header_text(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    return text if plain else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


class Bridge:
    """Messages pass as they are, so that no number is rounded and any revision works."""

    def __init__(self, url: str, key: str) -> None:
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self._http = httpx.Client(
            headers=headers | {"Authorization": f"Bearer {key}"}, timeout=httpx.Timeout(660, connect=5)
        )
        self._url, self._agreed, self._client_id = url, "", ""
        self._writing = threading.Lock()

    def relay(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            headers = self._headers(message)
        except (ValueError, AttributeError, RecursionError):
            return self._fail(None, _PARSE_ERROR, "This is not a JSON-RPC message.")
        try:
            with self._http.stream("POST", self._url, content=line, headers=headers) as response:
                fault = self._pass_on(message, response)
        except (httpx.HTTPError, ValueError) as error:
            fault = f"The gateway at {self._url} did not answer ({type(error).__name__})."
            if not isinstance(error, httpx.ConnectError):
                fault += " A call may have run: look with reach_list_calls."
        if fault and "id" in message and "method" in message:
            self._fail(message["id"], _INTERNAL_ERROR, fault)
        return None

    def _pass_on(self, message: dict[str, Any], response: httpx.Response) -> str:
        """Returns why there was no answer, if there was none."""
        if "event-stream" in response.headers.get("content-type", ""):
            return "" if self._pass_events(response) else "The gateway ended its answer early."
        is_json = "json" in response.headers.get("content-type", "")
        answer = response.json() if response.read() and is_json else {}
        if "jsonrpc" not in answer or answer.get("id") is None:
            return str(
                answer.get("error", {}).get("message") or f"{self._url} answered {response.status_code}."
            )
        if message["method"] == "initialize":
            self._agreed = answer.get("result", {}).get("protocolVersion", "")
            self._client_id = response.headers.get("mcp-session-id", "")
            threading.Thread(target=self._listen, daemon=True).start()
        self._write(response.content)
        return ""

    def _pass_events(self, response: httpx.Response) -> bool:
        """Whether the last was an answer. The gateway writes each event on one line."""
        last, rest = b"", b""
        for chunk in response.iter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip():
                    self._write(last := line[5:])
        return bool(last) and "method" not in json.loads(last)

    def _listen(self) -> None:
        """The older revisions announce changed lists on a stream of their own."""
        with (
            suppress(httpx.HTTPError),
            self._http.stream("GET", self._url, headers=self._headers({}), timeout=None) as response,
        ):
            self._pass_events(response)

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        params = message.get("params") or {}
        wanted = {
            "MCP-Protocol-Version": (params.get("_meta") or {}).get(_VERSION_KEY) or self._agreed,
            "Mcp-Session-Id": self._client_id,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": params.get("name") or params.get("taskId") or params.get("uri"),
        }
        return {name: _header_text(text) for name, text in wanted.items() if text}

    def _fail(self, request_id: Any, code: int, message: str) -> None:
        self._write(
            json.dumps(
                {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
            ).encode()
        )

    def _write(self, message: bytes) -> None:
        with self._writing:
            sys.stdout.buffer.write(message.strip() + b"\n")
            sys.stdout.buffer.flush()


@commands.command()
def mcp(url: Annotated[str, typer.Option(help="The gateway's address, ending in /mcp.")]) -> None:
    """Bridge a client that speaks only stdio. The key comes from REACH_KEY."""
    if not (url.startswith(("http://", "https://")) and url.rstrip("/").endswith("/mcp")):
        raise typer.BadParameter("--url must look like http://127.0.0.1:8000/mcp")
    key = os.environ.get("REACH_KEY", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise UserError("Set REACH_KEY to a personal key, from `reach key create AGENT --user NAME`.")
    bridge = Bridge(url, key)
    relaying = list[threading.Thread]()
    for line in filter(bytes.strip, sys.stdin.buffer):
        thread = threading.Thread(target=bridge.relay, args=[line], daemon=True)
        thread.start()
        is_endless = b"subscriptions/listen" in line
        relaying = [*filter(threading.Thread.is_alive, relaying), *[thread] * (not is_endless)]
    for thread in relaying:
        thread.join()
