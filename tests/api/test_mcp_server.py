import asyncio
import json

import pytest
from mcp import MCPError

from harness.clients import Agent
from harness.mcp_clients import REVISIONS, connected
from harness.shop import ORDER, REFUND, direct_write, get_order, shop


@pytest.mark.parametrize("bridged", [False, True])
@pytest.mark.parametrize("mode", REVISIONS)
def test_the_official_client_reads_asks_and_fetches(reach, target, mode, bridged):
    reach.apply(shop(target))
    agent, fiona = reach.agent(), reach.person("fiona")

    async def talk():
        async with connected(agent, mode, bridged=bridged) as client:
            assert client.protocol_version == REVISIONS[mode]
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            read, write = tools["get_order"], tools["refund_order"]
            assert (read.annotations.read_only_hint, write.annotations.read_only_hint) == (True, False)
            assert ["reach_reason" in tool.input_schema["properties"] for tool in (read, write)] == [
                False,
                True,
            ]

            order = await client.call_tool("get_order", ORDER)
            assert order.structured_content == json.loads(order.content[0].text)
            call_id = order.meta["reach/call"]
            assert order.structured_content == {
                "id": call_id,
                "status": "succeeded",
                "result": {"path": "/orders/7"},
            }

            wrong = await client.call_tool("get_order", {"order": "7"})
            assert wrong.is_error and "order_id" in wrong.content[0].text
            with pytest.raises(MCPError, match="not enabled"):
                await client.call_tool("nothing")

            meta = {"reach/utterance": "Refund 100 on order 7"}
            held = await client.call_tool(
                "refund_order", REFUND | {"reach_reason": "It was broken."}, meta=meta
            )
            call = held.structured_content
            assert (held.is_error, call["status"]) == (False, "pending_approval")
            page = fiona.read(call["approval"]["url"])
            assert "It was broken." in page and "Refund 100 on order 7" in page
            fiona.review(call)
            done = await client.call_tool("reach_get_call", {"id": call["id"], "wait": 30})
            assert done.structured_content["status"] == "succeeded"
            listed = await client.call_tool("reach_list_calls", {"limit": 1})
            assert [one["id"] for one in listed.structured_content["calls"]] == [call["id"]]

    asyncio.run(talk())
    assert [write.json for write in target.writes] == [{"amount": 100}]


@pytest.mark.system
def test_lists_are_paged_and_belong_to_the_session(reach, target):
    reach.apply(shop(target, *(get_order(name=f"read_{number:03}") for number in range(1005))))
    agent = reach.agent()
    first = agent.rpc("tools/list").json()["result"]
    second = agent.rpc("tools/list", {"cursor": first["nextCursor"]}).json()["result"]
    names = [
        tool["name"] for tool in first["tools"] + second["tools"] if not tool["name"].startswith("reach_")
    ]
    assert names == list(agent.tools()) and len(names) == 1005 and "nextCursor" not in second
    assert agent.rpc("tools/list", {"cursor": "made up"}).json()["error"]["code"] == -32602
    assert "read_0" not in reach.agent("otto").rpc("tools/list").text
    call = agent.tool("read_000", ORDER)
    assert reach.agent("sue").tool("reach_get_call", {"id": call["id"]})["error"]["code"] == "not_found"


def test_the_gateways_own_tools_are_listed_only_where_they_can_be_used(reach, target):
    def listed(*actions, **agent):
        reach.apply(shop(target, *actions), **agent)
        return {tool["name"] for tool in reach.agent().rpc("tools/list").json()["result"]["tools"]}

    assert listed(get_order()) == {"get_order"}
    assert "not enabled" in reach.agent().rpc("tools/call", {"name": "reach_recall"}).text
    assert "reach_recall" in listed(get_order(), memory=True)
    assert {"reach_get_call", "reach_run_plan"} < listed()
    assert listed(get_order(), tools="search") == {"reach_search_tools", "reach_call"}
    found = reach.agent().tool("reach_call", {"action": "get_order", "params": ORDER})
    assert found["result"] == {"path": "/orders/7"}


def test_keys_traces_and_digits_cross_the_door(reach, target):
    target.answer("POST", 200, b'{"text": "\\ud800", "paid": 12345678901234567.89}')
    reach.apply(shop(target, direct_write()))
    agent, trace = reach.agent(), "ab" * 16
    meta = {"reach/idempotencyKey": "k", "traceparent": f"00-{trace}-{'1' * 16}-01"}
    message = json.dumps(
        {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "refund_order", "arguments": REFUND, "_meta": meta},
        }
    )
    first, again = (
        agent.rpc(None, message.replace(": 100", ": 12345678901234567.89")).json()["result"] for _ in range(2)
    )
    assert first["structuredContent"]["id"] == again["structuredContent"]["id"]
    assert agent.get(f"/calls/{first['structuredContent']['id']}")["trace_id"] == trace
    assert '"paid":12345678901234567.89' in first["content"][0]["text"]
    assert [write.body for write in target.writes] == [b'{"amount":12345678901234567.89}']
    assert agent.call("refund_order", REFUND, key="k").refusal == (422, "idempotency_mismatch")
    assert agent.tool("refund_order", REFUND, **{"reach/utterance": 7})["error"]["code"] == "bad_request"


def test_the_door_refuses_strangers_other_origins_and_bad_bodies(reach, target):
    reach.apply(shop(target))
    agent, stranger = reach.agent(), Agent(reach.url, "reach_pk_nothing").rpc("tools/list")
    assert (stranger.status_code, stranger.headers["WWW-Authenticate"].split()[0]) == (401, "Bearer")
    assert reach.agent(None).rpc("tools/list").status_code == 403
    assert agent.rpc("tools/list", headers={"Origin": "http://elsewhere.invalid"}).status_code == 403
    assert agent.rpc("tools/list", headers={"Host": "elsewhere.invalid"}).status_code == 421
    assert [agent.rpc(None, body).status_code for body in ("{", "[" * 99 + "]" * 99, "[]", " " * 2**21)] == [
        400,
        400,
        400,
        413,
    ]


def test_a_new_key_comes_with_a_client_configuration(reach, target):
    reach.apply(shop(target))
    made = reach.attempt("key", "create", "bot", "--user", "sam")
    shown = json.JSONDecoder().raw_decode(made.stderr[made.stderr.index("{") :])[0]["mcpServers"]["reach"]
    assert shown["url"].endswith("/mcp") and shown["headers"] == {
        "Authorization": f"Bearer {made.stdout.strip()}"
    }


def test_the_bridge_says_why_it_was_refused(installation, reach):
    installation.variables["REACH_KEY"] = "reach_pk_wrong"
    said = installation.run(
        "mcp", "--url", f"{reach.url}/mcp", stdin='{"jsonrpc": "2.0", "id": 4, "method": "tools/list"}\n'
    )
    assert json.loads(said)["id"] == 4 and "not known" in said


@pytest.mark.parametrize(
    "params",
    [
        {"name": "get_order", "arguments": ORDER | {"note": "你好"}},
        {"name": "refund_order", "arguments": REFUND},
        {"name": "get_order"},
        {"name": "nothing", "arguments": {}},
    ],
)
def test_a_plain_call_is_answered_as_the_sdk_would(reach, target, params):
    reach.apply(shop(target))
    agent, revision = reach.agent(), {"MCP-Protocol-Version": "2025-11-25"}
    params = params | {"_meta": {"reach/idempotencyKey": "one call"}}
    unusual = {"Content-Type": "application/json; charset=utf-8"}
    _, plain, by_sdk = (agent.rpc("tools/call", params, revision | more) for more in ({}, {}, unusual))
    assert (plain.status_code, plain.json()) == (by_sdk.status_code, by_sdk.json())
