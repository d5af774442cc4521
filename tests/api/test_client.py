import asyncio
import json
import subprocess
import sys

import pytest
from pydantic import ConfigDict, TypeAdapter

from agent_reach import AsyncClient, Client, ReachError
from harness.shop import ORDER, REFUND, direct_write, get_order, shop


def strictly(kind, value):
    """The SDKs' own types, with no key that they do not know."""
    assert TypeAdapter(list[kind], config=ConfigDict(extra="forbid")).validate_python(value)


def test_dialects_fit_the_vendors_sdks_both_ways(reach, target):
    from anthropic import types as anthropic
    from google.genai import types as gemini
    from openai.types import chat as openai

    reach.apply(shop(target, get_order(name="2nd_read")), runtime="anthropic")
    client = Client(reach.url, reach.agent().key)
    assert client.tools() == client.tools("anthropic")
    strictly(openai.ChatCompletionFunctionToolParam, client.tools("openai"))
    strictly(anthropic.ToolParam, client.tools("anthropic"))
    [declared] = gemini.GenerateContentConfig(tools=client.tools("gemini")).tools[0].function_declarations
    assert (declared.name, declared.parameters_json_schema["required"]) == ("_2nd_read", ["order_id"])

    function = {"name": "2nd_read", "arguments": json.dumps(ORDER)}
    replies = [
        client.run_tool_call(
            openai.ChatCompletionMessageFunctionToolCall(id="a", type="function", function=function)
        ),
        client.run_tool_call(anthropic.ToolUseBlock(id="b", type="tool_use", name="2nd_read", input=ORDER)),
        client.run_tool_call(gemini.FunctionCall(name=declared.name, args=ORDER)),
    ]
    strictly(openai.ChatCompletionToolMessageParam, replies[:1])
    strictly(anthropic.ToolResultBlockParam, replies[1]["content"])
    assert gemini.Content(**replies[2]).parts[0].function_response.response["status"] == "succeeded"
    assert all("/orders/7" in str(reply) for reply in replies)


def test_a_session_calls_waits_and_cancels(reach, target):
    reach.apply(shop(target))
    with Client(reach.url, reach.agent(None).key) as gateway:
        with pytest.raises(ReachError, match="permission_denied"):
            gateway.session("otto")
        sam = gateway.session("sam")
        call = sam.call("refund_order", REFUND, reason="Broken")
        assert sam.wait(call.id, timeout=0.1).status == "pending_approval"
        reach.person("fiona").review(call.json)
        assert sam.wait(call.id).result == {"path": "/orders/7/refunds"}
        assert sam.cancel(sam.call("refund_order", REFUND | {"amount": 5}).id).status == "cancelled"
        with pytest.raises(ReachError) as refused:
            sam.call("refund_order", ORDER)
        assert (refused.value.status, refused.value.details) == (422, {"params": ["amount"]})


def test_keys_that_no_header_can_carry_are_explained(reach):
    with pytest.raises(ReachError, match="unauthenticated: The key is empty"):
        Client(reach.url, "").tools()
    with pytest.raises(ReachError, match="bad_request: An idempotency key"):
        Client(reach.url, "key").call("get_order", ORDER, idempotency_key="订单7")


def test_the_async_client(reach, target):
    reach.apply(shop(target))
    key = reach.agent(None).key

    async def talk():
        async with AsyncClient(reach.url, key) as gateway:
            sam = await gateway.session("sam")
            assert (await sam.dry_run("refund_order", REFUND)).decision == "pending_approval"
            calls = await asyncio.gather(*(sam.call("get_order", {"order_id": n}) for n in "12"))
            return len(await sam.tools()), [(await sam.wait(call.id)).result["path"] for call in calls]

    assert asyncio.run(talk()) == (2, ["/orders/1", "/orders/2"])


def test_a_lost_answer_and_a_repeated_tool_call_write_once(reach, target):
    reach.apply(shop(target, direct_write()))
    agent, keys = reach.agent(), []

    def lossy_proxy(request):
        keys.append(request.seen.headers["Idempotency-Key"])
        answer = agent.post("/calls", request.seen.body, {"Idempotency-Key": keys[-1]})
        if len(keys) > 1:
            request.reply(answer.http, answer)

    target.routes["POST /api/v1/calls"] = lossy_proxy
    target.routes["GET /api/v1/tools"] = lambda request: request.reply(200, agent.get("/tools"))
    client = Client(target.url, agent.key)
    asked = {"id": "c", "function": {"name": "refund_order", "arguments": json.dumps(REFUND)}}
    assert all("succeeded" in client.run_tool_call(asked)["content"] for _ in range(2))
    assert (len(keys), sum("refunds" in write.path for write in target.writes)) == (3, 1)
    for broken, code in (
        ({"name": "refund_order", "arguments": "{"}, "invalid_params"),
        ({"name": "x"}, "unknown_action"),
    ):
        assert code in client.run_tool_call({"id": "d", "function": broken})["content"]


def test_it_imports_no_django():
    check = "import sys, agent_reach; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
