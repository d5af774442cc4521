"""What wrapping an MCP server costs, in time and in tokens. PYTHONPATH=tests python -m benchmarks.wrapped"""

import asyncio
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from mcp import Client, StdioServerParameters
from tokenizers import Tokenizer

from benchmarks.tables import table
from harness.clients import http
from harness.installation import Installation
from harness.programs import TOOLS, Postgres, program
from harness.shop import OPEN_TO_SUPPORT, ORDER, get_order, shop
from harness.target import Target
from harness.wrapped import Wrapped

ROUNDS, HELLO = 200, {"text": "hello"}


def speed(site: Installation, target: Target) -> None:
    target.routes["POST /mcp"] = server = Wrapped()
    server.tools = {"echo": server.tools["echo"]}
    target.answer("GET /mcp", 405)
    probe = {"id": "w", "type": "mcp", "url": f"{target.url}/mcp", "allowed_tools": ["echo"]}
    site.apply(
        shop(target, get_order()), probe | {"actions": [{"name": "echo", "effect": "read"}]} | OPEN_TO_SUPPORT
    )
    agent, direct = site.agent(), http(target.url)
    agent.result("w_echo", HELLO)
    session = {"Mcp-Session-Id": next(iter(server.sessions))}
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "echo", "arguments": HELLO},
    }
    ways = [
        lambda: direct.get("/orders/7"),
        lambda: agent.rpc("tools/call", {"name": "get_order", "arguments": ORDER}),
        lambda: direct.post("/mcp", json=message, headers=session),
        lambda: agent.rpc("tools/call", {"name": "w_echo", "arguments": HELLO}),
    ]
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(ROUNDS):
        for way, taken in zip(ways, times, strict=True):
            started = time.perf_counter()
            answer = way()
            taken.append((time.perf_counter() - started) * 1000)
            assert answer.is_success and '"isError":true' not in answer.text, answer.text
    plain, governed, own, wrapped = (median(taken[ROUNDS // 10 :]) for taken in times)
    table(
        ["An HTTP read adds, ms", "A wrapped read adds", "Ratio"],
        [[governed - plain, wrapped - own, (wrapped - own) / (governed - plain)]],
    )


async def asked_directly(command: list[str], arguments: dict[str, str]) -> list[Any]:
    async with Client(StdioServerParameters(command=command[0], args=command[1:]), mode="legacy") as client:
        answers = await client.list_tools(), await client.call_tool("list_directory", arguments)
        return [one.model_dump(mode="json", by_alias=True, exclude_unset=True) for one in answers]


def tokens(site: Installation) -> None:
    tokenizer, folder = Tokenizer.from_pretrained("openai-community/gpt2"), str(TOOLS / "node_modules")
    script = f"{folder}/@modelcontextprotocol/server-filesystem/dist/index.js"
    command, arguments = [program("node"), script, folder], {"path": f"{folder}/@modelcontextprotocol"}
    own = asyncio.run(asked_directly(command, arguments))
    tools = {tool["name"]: tool["annotations"].get("readOnlyHint") for tool in own[0]["tools"]}
    probe = {
        "id": "w",
        "type": "mcp",
        "command": command,
        "sandbox": {"read": [folder]},
        "allowed_tools": list(tools),
    }
    probe |= {
        "actions": [{"name": name, "effect": "read"} for name in tools if tools[name]]
    } | OPEN_TO_SUPPORT

    def row(label: str, answers: list[Any]) -> list[object]:
        return [label, *(len(tokenizer.encode(json.dumps(one, separators=(",", ":")))) for one in answers)]

    rows = [row("Directly", own)]
    for label, keys in (("Through the gateway", {}), ("With tools: search", {"tools": "search"})):
        site.apply(probe, **keys)
        agent, call = site.agent(), {"name": "w_list_directory", "arguments": arguments}
        rows.append(
            row(
                label,
                [one.json()["result"] for one in (agent.rpc("tools/list"), agent.rpc("tools/call", call))],
            )
        )
    table(["filesystem", "Tool list, tokens", "A result"], rows)


if __name__ == "__main__":
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).remove)
        home, target = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Target())
        stack.callback((site := Installation(Path(home), DATABASE_URL=postgres.new_database())).stop)
        site.add_user("sam", "--group", "support")
        site.serve()
        speed(site, target)
        tokens(site)
