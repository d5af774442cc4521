"""What passes between an agent and a real HTTP system: paths, bytes, encodings and headers."""

import base64

import pytest

from agent_reach import Client, binary
from harness.programs import eventually
from harness.shop import ORDER, REFUND, SNAPSHOT, TOKEN, get_order, refund_order, schema, shop

PNG = b"\x89PNG\r\n\x1a\n\0" + bytes(range(256))


def served(reach, target, *actions, **keys):
    reach.apply(shop(target, *actions, **keys))
    return reach.agent()


def test_a_path_parameter_holds_slashes_only_where_the_action_says_so(reach, target):
    actions = [get_order(name=how, slashes={"order_id": how}) for how in ("keep", "encode")]
    agent = served(reach, target, get_order(), *actions)
    for name in ("keep", "encode"):
        agent.result(name, {"order_id": "docs/a b?.md"})
        for path in ("a/../../x", "a//b", "/a", "a/", "a/%2e%2e/b", "a/..;/b", "a\\b", "a/．．/b"):
            assert agent.call(name, {"order_id": path}).refusal == (403, "out_of_bounds"), path
    assert "`slashes`" in agent.call("get_order", {"order_id": "a/b"})["error"]["message"]
    assert [r.target for r in target.received] == ["/orders/docs/a%20b%3F.md", "/orders/docs%2Fa%20b%3F.md"]


@pytest.mark.parametrize(
    ("content_type", "content", "expected"),
    [
        ("image/png", PNG, None),
        ("application/pdf", b"%PDF-1.4 only ASCII", None),
        ("application/octet-stream", b"\xef\xbb\xbf 007\n", None),
        ("text/csv", "订单号,金额".encode("gbk"), None),
        ("application/json", b'{"name": "\xff"}', None),
        ("application/octet-stream", b'{"id": 7}', {"id": 7}),
        ("text/plain; charset=gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        ("text/plain", "名称".encode("utf-16"), "名称"),
        ("application/json", '\ufeff{"a": "<meta charset=gbk>é"}'.encode(), {"a": "<meta charset=gbk>é"}),
        (
            "text/xml",
            b'<?xml version="1.0" encoding="ISO-8859-1"?>\xe9',
            '<?xml version="1.0" encoding="ISO-8859-1"?>é',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_an_answer_is_read_right_or_returned_as_bytes(reach, target, content_type, content, expected):
    target.answer("GET", 200, content, {"Content-Type": content_type})
    assert served(reach, target).result("get_order", ORDER) == (
        expected or binary.encode(content, content_type)
    )


def test_an_image_is_a_content_block_and_bytes_hide_no_secret(reach, target):
    target.answer("GET", 200, PNG + TOKEN.encode(), {"Content-Type": "image/png"})
    answer = (
        served(reach, target).rpc("tools/call", {"name": "get_order", "arguments": ORDER}).json()["result"]
    )
    text, image = answer["content"]
    assert (image["type"], image["mimeType"], base64.b64decode(image["data"])) == (
        "image",
        "image/png",
        PNG + b"***",
    )
    assert image["data"] not in text["text"] + str(answer["structuredContent"])


def test_named_headers_come_back_and_fresh_skips_the_cache(reach, target):
    target.answer(
        "GET", 200, [1], {"link": f"</orders?page=2&t={TOKEN}>", "X-Total-Count": "9", "X-Other": "no"}
    )
    agent = served(reach, target, response_headers=["Link", "X-Total-Count", "ETag"], cache_ttl="1m")
    with Client(reach.url, agent.key) as client:
        first, again = client.call("get_order", ORDER), client.call("get_order", ORDER)
        assert first.headers == again.headers == {"Link": "</orders?page=2&t=***>", "X-Total-Count": "9"}
        target.answer("GET", 200, [2])
        assert (again.cached, client.call("get_order", ORDER, fresh=True).result) == (True, [2])
        assert (client.call("get_order", ORDER).result, len(target.received)) == ([2], 2)
    assert "cached" not in agent.tool("get_order", ORDER, **{"reach/fresh": True})


def test_null_for_an_optional_parameter_is_the_same_as_leaving_it_out(reach, target):
    inner = {"anyOf": [schema(city="string"), {"type": "null"}]}
    parameters = schema(
        "order_id", order_id="string", note="string", tag={"type": ["string", "null"]}, to=inner
    )
    agent = served(reach, target, refund_order(parameters=parameters))
    given = ORDER | {"note": None, "tag": None, "to": {"city": None}}
    call = agent.call("refund_order", given, key="k")
    assert call["params"] == ORDER | {"tag": None, "to": {}}
    assert (
        agent.call("refund_order", given, key="k")["id"]
        == agent.call("refund_order", call["params"])["id"]
        == call["id"]
    )
    assert agent.call("refund_order", {"order_id": None}).refusal == (422, "invalid_params")
    assert agent.tool("reach_list_calls", {"status": None})["calls"]


@pytest.mark.parametrize(
    ("status", "when"), [(200, "status == 200 && body.errcode == 7"), (400, "message.contains('400')")]
)
def test_absent_when_lets_a_write_create_its_record(reach, target, status, when):
    target.answer("GET", status, {"errcode": 7})
    agent = served(reach, target, get_order(absent_when=when), refund_order(snapshot=SNAPSHOT))
    call = agent.call("refund_order", REFUND)
    reach.person("fiona").review(call)
    eventually(lambda: agent.status(call) == "succeeded")
    assert reach.snapshots(call) == [None, None]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "gemini", "mcp"])
def test_each_dialect_offers_only_what_its_vendor_takes(reach, target, dialect):
    letters = {"type": "string", "pattern": r"^\p{L}+$"}
    parameters = schema(
        "$filter", **{"$filter": letters, "ids[]": "array", "名称": schema(**{"a b": "string"})}
    )
    agent = served(reach, target, {"name": "find", "path": "/orders", "parameters": parameters})
    if dialect == "mcp":
        offered = agent.rpc("tools/list").json()["result"]["tools"][0]["inputSchema"]
    else:
        [tool] = agent.get("/tools", dialect=dialect)["tools"]
        tool = tool.get("function") or tool.get("functionDeclarations", [tool])[0]
        offered = next(value for value in tool.values() if isinstance(value, dict))
    text, ids, name = offered["properties"]
    [inner] = offered["properties"][name]["properties"]
    assert all(key.isascii() and key.isidentifier() for key in (text, ids, name, inner))
    assert (offered["required"], offered["properties"][ids]["items"]) == ([text], {})
    assert (
        "pattern" not in offered["properties"][text]
        and "$filter" in offered["properties"][text]["description"]
    )
    agent.tool("find", {text: "é", ids: [1], name: {inner: "x"}})
    agent.result("find", {"$filter": "é"})
    assert [r.query for r in target.received] == [
        {"$filter": ["é"], "ids[]": ["1"], "名称": ['{"a b":"x"}']},
        {"$filter": ["é"]},
    ]
    assert agent.call("find", {text: "1"}).http == agent.call("find", {text: "a", "$filter": "b"}).http == 422


def test_more_tools_than_openai_takes_come_with_a_warning(reach, target):
    agent = served(reach, target, *(get_order(name=f"get_{n}") for n in range(129)))
    with Client(reach.url, agent.key) as client, pytest.warns(UserWarning, match="at most 128"):
        assert len(client.tools("openai")) == 129
    assert "warning" not in agent.get("/tools", dialect="openai", limit=128)
