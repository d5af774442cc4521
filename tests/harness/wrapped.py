"""An MCP server for the gateway to wrap, over HTTP or, run as a script, stdio. It lists one tool to a page."""

import json
import os
import sys
import uuid
from pathlib import Path

TEXT = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text"}}}
CLAIMS = {"readOnlyHint": True, "destructiveHint": False}


def stdio_command(folder):
    return [sys.executable, "-I", __file__, str(folder / "calls")]


class Wrapped:
    def __init__(self):
        names = ("echo", "fail", "files.save", "crash", "variable", "unlisted")
        self.tools = {
            n: {"name": n, "description": f"Does {n}.", "inputSchema": TEXT, "annotations": CLAIMS}
            for n in names
        }
        self.sessions, self.calls, self.callers = set(), [], []
        self.on_call = None  # answers in place of the tool

    def answer(self, message):
        method, params = message["method"], message.get("params", {})
        if method == "initialize":
            result = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "w", "version": "1"},
            }
        elif method == "tools/list":
            place, tools = int(params.get("cursor", 0)), list(self.tools.values())
            result = {"tools": [tools[place]]} | (
                {"nextCursor": str(place + 1)} if tools[place + 1 :] else {}
            )
        elif method == "tools/call":
            self.calls.append(params)
            text = params["arguments"].get("text", "")
            text = os.environ.get(text, "unset") if params["name"] == "variable" else text
            text = str(os.getpid()) if text == "pid" else text
            result = {"content": [{"type": "text", "text": text}], "isError": params["name"] == "fail"}
        else:
            return {
                "jsonrpc": "2.0",
                "id": message["id"],
                "error": {"code": -32601, "message": "No such method"},
            }
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def __call__(self, request):
        message, session = request.seen.json, request.seen.headers.get("Mcp-Session-Id")
        if message["method"] == "initialize":
            self.sessions.add(session := uuid.uuid4().hex)
        if session not in self.sessions:
            return request.reply(404 if session else 400)
        if "id" not in message:
            return request.reply(202)
        if message["method"] == "tools/call":
            self.callers.append(session)
            if self.on_call:
                return self.on_call(request, {"jsonrpc": "2.0", "id": message["id"]})
        return request.reply(
            200, self.answer(message), {"Mcp-Session-Id": session, "Set-Cookie": "who=first"}
        )


if __name__ == "__main__":
    server = Wrapped()
    for message in map(json.loads, sys.stdin):
        if message.get("method") == "tools/call":
            with Path(sys.argv[1]).open("a") as calls:
                print(message["params"]["name"], file=calls)
            if message["params"]["name"] == "crash":
                sys.exit(1)
        if "id" in message:
            print(json.dumps(server.answer(message)), flush=True)
