"""Wrapped servers that are sloppy, noisy or crowded."""

import asyncio
import json
import sys
import time

import pytest

from harness.clients import together
from harness.installation import Installation
from harness.mcp_clients import connected
from harness.programs import eventually
from harness.shop import OPEN_TO_SUPPORT, ORDER, get_order, schema, shop
from harness.wrapped import Wrapped

pytestmark = pytest.mark.system

HELLO = {"text": "hello"}


@pytest.fixture
def server(target):
    target.routes["POST /mcp"] = wrapped = Wrapped()
    target.answer("GET /mcp", 405)
    return wrapped


def entry(target, effect="read", **keys):
    place = {"url": f"{target.url}/mcp"} if target else {}
    echo = {"allowed_tools": ["echo"], "actions": [{"name": "echo", "effect": effect, "auth_level": 1}]}
    return {"id": "w", "type": "mcp"} | place | echo | OPEN_TO_SUPPORT | keys


def test_a_plain_read_carries_under_100_bytes_of_ours(reach, target, server):
    reach.apply(entry(target))
    given = reach.agent().rpc("tools/call", {"name": "w_echo", "arguments": HELLO}).json()["result"]
    own = {"content": [{"type": "text", "text": "hello"}], "isError": False}
    assert given["content"] == own["content"] and len(json.dumps(given)) - len(json.dumps(own)) < 100


def test_sloppy_schemas_and_results_work(reach, target, server):
    server.tools["unlisted"]["inputSchema"] = "none"
    positive = {"type": "number", "minimum": 0, "exclusiveMinimum": True}
    either = {"anyOf": [{"required": ["text"]}, {"required": ["count"]}]}
    server.tools["echo"]["inputSchema"] = schema(text="string", count=positive) | either
    server.on_call = lambda request, envelope: request.reply(200, envelope | {"result": {}})
    reach.apply(entry(target))
    agent = reach.agent()
    [tool] = [one for one in agent.rpc("tools/list").json()["result"]["tools"] if one["name"] == "w_echo"]
    assert "anyOf" not in tool["inputSchema"]
    assert agent.result("w_echo", {"count": 1}) == {"content": []}
    assert [agent.call("w_echo", params).http for params in ({"count": 0}, {})] == [422, 422]


def test_another_order_in_a_schema_is_no_change(reach, target, server):
    reach.apply(entry(target))
    for names in (["text", "kind"], ["kind", "text"]):
        server.tools["echo"]["inputSchema"] = schema(*names, text="string", kind={"enum": names})
        assert reach.agent().call("w_echo", HELLO | {"kind": "text"})["status"] == "succeeded"


def test_progress_extends_a_writes_deadline(reach, target, server):
    def slowly(request, envelope):
        token = request.seen.json["params"]["_meta"]["progressToken"]
        request.send_response(200)
        request.send_header("Content-Type", "text/event-stream")
        request.end_headers()
        for step in range(10):
            note = {"method": "notifications/progress", "params": {"progressToken": token, "progress": step}}
            request.wfile.write(f"data: {json.dumps(note | {'jsonrpc': '2.0'})}\n\n".encode())
            time.sleep(0.5)
        request.wfile.write(f"data: {json.dumps(envelope | {'result': {'content': []}})}\n\n".encode())

    server.on_call = slowly
    reach.apply(entry(target, "write", timeout="3s"))
    agent = reach.agent()
    eventually(agent.tools)
    assert agent.wait(agent.call("w_echo", HELLO))["status"] == "succeeded"


NOISE = {
    "junk": "\\x00 no JSON",
    "a flood": '{"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": 1}}',
}


@pytest.mark.parametrize("noise", NOISE)
def test_a_noisy_server_affects_only_its_own_calls(reach, target, noise):
    command = [sys.executable, "-I", "-c", f"for _ in range(20000): print('{NOISE[noise]}')"]
    reach.apply(entry(None, command=command, timeout="3s"), shop(target, get_order()))
    agent = reach.agent()
    noisy, *others = together(
        lambda: agent.call("w_echo", HELLO), *[lambda: agent.call("get_order", ORDER)] * 3
    )
    assert noisy["error"] and {call["status"] for call in others} == {"succeeded"}
    assert len(reach.new_log) < 20_000


@pytest.mark.parametrize("shared", [True, False])
def test_many_users_need_one_session_or_a_bounded_number(reach, target, server, shared):
    target.routes["DELETE /mcp"] = lambda request: (
        server.sessions.discard(request.headers["Mcp-Session-Id"]),
        request.reply(200),
    )
    reach.apply(entry(target, shared=shared))
    names = [f"many-{shared}-{number}".lower() for number in range(200 if shared else 40)]
    (people := reach.folder / "people.csv").write_text(
        "\n".join(["username,groups", *(f"{n},support" for n in names)])
    )
    reach.run("user", "import", str(people))
    for name in names:
        reach.agent(name).result("w_echo", HELLO)
    assert len(set(server.callers)) == (1 if shared else 40)
    eventually(lambda: len(server.sessions) <= (2 if shared else 33))  # with that of the first listing


def test_a_listening_client_is_told_when_its_list_changes(reach, target, server):
    reach.apply(shop(target, get_order()))
    agent = reach.agent()

    async def listen():
        async with connected(agent, "auto") as client, client.listen(tools_list_changed=True) as changes:
            await asyncio.sleep(1)
            await asyncio.to_thread(
                Installation.attempt, reach, "apply", reach.write(shop(target), name="applied.yaml")
            )
            await asyncio.wait_for(anext(changes), 20)
            return [tool.name for tool in (await client.list_tools()).tools]

    assert "refund_order" in asyncio.run(listen())
