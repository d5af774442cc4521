"""`reach mcp`: relays a desktop client's standard input and output to the gateway's `/mcp`."""

import base64
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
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
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        self._http = httpx.Client(
            headers=headers | {"Authorization": f"Bearer {key}"}, timeout=httpx.Timeout(660, connect=5)
        )
        self._url, self._agreed = url, ""
        self._writing = threading.Lock()

    def relay(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            headers = self._headers(message)
        except (ValueError, AttributeError, RecursionError):
            return self._fail(None, _PARSE_ERROR, "This is not a JSON-RPC message.")
        try:
            response = self._http.post(self._url, content=line, headers=headers)
            answer = (
                response.json()
                if "json" in response.headers.get("content-type", "") and response.content
                else {}
            )
        except (httpx.HTTPError, ValueError) as error:
            sent = (
                ""
                if isinstance(error, httpx.ConnectError)
                else " A call may have run: look with reach_list_calls."
            )
            answer = {
                "error": {
                    "message": f"The gateway at {self._url} did not answer ({type(error).__name__}).{sent}"
                }
            }
        if "id" not in message or "method" not in message:
            return None
        if "jsonrpc" not in answer or answer.get("id") is None:
            said = (
                answer["error"]["message"]
                if "error" in answer
                else f"{self._url} answered {response.status_code}."
            )
            return self._fail(message["id"], _INTERNAL_ERROR, said)
        if message["method"] == "initialize":
            self._agreed = answer.get("result", {}).get("protocolVersion", "")
        return self._write(response.content)

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        params = message.get("params") or {}
        wanted = {
            "MCP-Protocol-Version": (params.get("_meta") or {}).get(_VERSION_KEY) or self._agreed,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": params.get("name"),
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
    with ThreadPoolExecutor(32) as threads:
        for line in filter(bytes.strip, sys.stdin.buffer):
            threads.submit(bridge.relay, line)
