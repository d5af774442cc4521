"""What wrapping an MCP server costs, in time and in tokens. PYTHONPATH=tests python -m benchmarks.wrapped"""

import asyncio
import json
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from mcp import Client, StdioServerParameters
from tokenizers import Tokenizer

from benchmarks.tables import table
from harness.clients import http
from harness.installation import Installation
from harness.programs import TOOLS, Gitea, Postgres, program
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
    folder = str(TOOLS / "node_modules")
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

    rows = [["filesystem, directly", *map(count, own)]]
    rows += through(site, "filesystem", probe, {"name": "w_list_directory", "arguments": arguments})
    table(["", "Tool list, tokens", "A result"], rows + gitea_tokens(site))


def count(answer: Any) -> int:
    return len(tokenizer().encode(json.dumps(answer, separators=(",", ":"))))


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_pretrained("openai-community/gpt2")


def through(site: Installation, label: str, probe: dict[str, Any], call: dict[str, Any]) -> list[list[Any]]:
    rows = []
    for tools in ("all", "search"):
        site.apply(probe, tools=tools)
        agent = site.agent()
        listed, result = (
            one.json()["result"] for one in (agent.rpc("tools/list"), agent.rpc("tools/call", call))
        )
        assert not result.get("isError"), result
        rows.append(
            [f"{label}, tools: {tools} ({len(listed['tools'])} listed)", count(listed), count(result)]
        )
    return rows


def gitea_tokens(site: Installation) -> list[list[Any]]:
    gitea = Gitea()
    try:
        token = gitea.token_of_new_user("ada")
        api = http(gitea.url, headers={"Authorization": f"Bearer {token}"})
        (site.folder / "gitea.json").write_bytes(api.get("/swagger.v1.json").content)
        options = ["--id", "git", "--base-url", f"{gitea.url}/api/v1"]
        [probe] = yaml.safe_load(site.run("import", "openapi", "gitea.json", *options))["probes"]
        probe |= OPEN_TO_SUPPORT | {"auth": {"type": "bearer", "token": token}}
        label, own = f"Gitea's {len(probe['actions'])} operations", count(api.get("/api/v1/user").json())
        return [["Gitea's own JSON", "", own], *through(site, label, probe, {"name": "git_userGetCurrent"})]
    finally:
        gitea.remove()


if __name__ == "__main__":
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).remove)
        home, target = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Target())
        stack.callback((site := Installation(Path(home), DATABASE_URL=postgres.new_database())).stop)
        site.add_user("sam", "--group", "support")
        site.serve()
        speed(site, target)
        tokens(site)
