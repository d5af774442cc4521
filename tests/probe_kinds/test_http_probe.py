import base64
import gzip
import time
from urllib.parse import quote, unquote

import pytest

from harness.programs import free_port
from harness.shared import call_page
from harness.shop import ORDER, REFUND, TOKEN, direct_write, get_order, schema, shop
from harness.target import Target

AUTH = {
    "bearer": {"type": "bearer", "token": TOKEN},
    "basic": {"type": "basic", "username": "robot", "password": TOKEN},
    "header": {"type": "api_key", "header": "X-Key", "key": TOKEN},
    "query": {"type": "api_key", "query": "key", "key": TOKEN},
}
BASIC = base64.b64encode(f"robot:{TOKEN}".encode()).decode()


def test_each_kind_of_credential_reaches_the_target(reach, target):
    for auth in AUTH.values():
        reach.apply(shop(target, auth=auth))
        reach.agent().result("get_order", ORDER)
    bearer, basic, header, query = target.received
    assert bearer.headers["Authorization"] == f"Bearer {TOKEN}"
    assert basic.headers["Authorization"] == f"Basic {BASIC}"
    assert (header.headers["X-Key"], query.query) == (TOKEN, {"key": [TOKEN]})


@pytest.mark.parametrize("auth", AUTH)
def test_a_secret_appears_nowhere(reach, target, auth):
    def echo(status):
        return lambda request: request.reply(status, {"url": request.path, "headers": dict(request.headers)})

    target.routes |= {"GET /orders/500": echo(500), "GET /orders/200": echo(200)}
    target.hang("GET /orders/slow")
    said = [reach.apply(shop(target, auth=AUTH[auth], timeout="500ms")), reach.run("test", "shop")]
    calls = [reach.agent().call("get_order", {"order_id": order}) for order in ("200", "500", "slow")]
    calls.append(reach.agent("otto").call("get_order", ORDER))
    assert [call.http for call in calls] == [200, 502, 504, 403]

    form = reach.page_of("probe", "shop")
    said += [
        reach.person("admin").read(path) for path in (form, f"{form}../history/", *map(call_page, calls))
    ]
    said += [call.text for call in calls] + [
        reach.new_log,
        (reach.folder / "logs/reach-audit.log").read_text(),
    ]
    said += [str(reach.sql(f"SELECT * FROM probes_{table}")) for table in ("probe", "historicalprobe")]
    for spelling in (TOKEN, quote(TOKEN, safe=""), BASIC):
        assert not [text for text in said if spelling in text]


def test_nothing_outside_the_allowed_paths_is_requested(reach, target):
    declared = {
        "name": "track",
        "path": "/track/{id}",
        "parameters": schema("id", id="string", range="string"),
    }
    reach.apply(
        shop(target, declared, allowed_paths=["/track"]),
        shop(target, id="free", allowed_paths=["/track"], actions=[]),
    )
    agent = reach.agent()
    escapes = [
        "../admin",
        "%2e%2e%2fadmin",
        "%252e%252e",
        "..",
        "..;",
        "．．",
        "a\\..",
        f"{target.url}/admin",
    ]
    for value in [*escapes, "/track-admin"]:
        assert agent.call("track", {"id": value}).refusal == (403, "out_of_bounds"), value
    for path in [*(f"/track/{value}" for value in escapes), *escapes, "/track-admin", "//track", "/track?x"]:
        assert agent.call("free_get", {"path": path}).refusal == (403, "out_of_bounds"), path
    assert target.received == []
    agent.result("track", {"id": "a?b#c 订", "range": "1..5"})
    agent.result("free_get", {"path": "/track/1", "query": {"range": "1..5"}})
    assert [(unquote(r.path), r.query) for r in target.received] == [
        ("/track/a?b#c 订", {"range": ["1..5"]}),
        ("/track/1", {"range": ["1..5"]}),
    ]


def test_redirects_stay_inside_the_allowed_paths(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    with Target() as unlisted:
        for location in (f"{unlisted.url}/orders/8", "/admin", "/orders/../admin", "/orders/%2e%2e/admin"):
            target.answer("GET /orders/7", 302, headers={"Location": location})
            assert agent.call("get_order", ORDER).refusal == (403, "out_of_bounds")
        assert unlisted.received == []
    assert {request.path for request in target.received} == {"/orders/7"}
    target.answer("GET /orders/7", 302, headers={"Location": "/orders/8"})
    assert agent.result("get_order", ORDER) == {"path": "/orders/8"}


def test_a_trickle_is_cut_at_the_deadline_and_a_bomb_at_the_size_limit(reach, target):
    def trickle(request):
        request.send_response(200)
        request.end_headers()
        while not target.closing.is_set():
            request.wfile.write(b" ")
            time.sleep(0.2)

    target.routes["GET /orders/slow"] = trickle
    target.answer("GET /orders/big", 200, gzip.compress(b" " * 100_000_000, 3), {"Content-Encoding": "gzip"})
    reach.apply(shop(target, timeout=1))
    agent = reach.agent()
    assert agent.call("get_order", {"order_id": "slow"}).refusal == (504, "timeout")
    assert agent.call("get_order", {"order_id": "big"}).refusal == (502, "result_too_large")


@pytest.mark.parametrize(
    ("status", "outcome"), [(307, "failed"), (401, "failed"), (504, "unknown"), (None, "unknown")]
)
def test_a_write_is_sent_once_whatever_comes_back(reach, target, status, outcome):
    target.routes["POST"] = lambda request: (
        status and request.reply(status, headers={"Location": "/orders/8"})
    )
    reach.apply(shop(target, direct_write()))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)
    assert call["status"] == outcome
    if outcome == "unknown":
        again = agent.call("refund_order", REFUND)
        assert (again["id"], again.refusal) == (call["id"], (504, "outcome_unknown"))
    assert len(target.received) == 1


def test_a_write_that_could_not_connect_has_failed(reach, target):
    reach.apply(shop(target, direct_write(), base_url=f"http://127.0.0.1:{free_port()}"))
    call = reach.agent().call("refund_order", REFUND)
    assert (call["status"], call.refusal) == ("failed", (502, "upstream_error"))
    assert "ConnectError" in reach.events_of(call)[-1]["body"]["stack"]


def test_one_user_s_cookie_never_reaches_the_next_request(reach, target):
    target.answer("GET", 200, {}, {"Set-Cookie": "session=sams"})
    reach.apply(shop(target))
    for user in ("sam", "sue"):
        reach.agent(user).result("get_order", ORDER)
    assert [request.headers["Cookie"] for request in target.received] == [None, None]


def test_parameters_go_where_the_action_says(reach, target):
    places = {"locations": {"note": "header", "v": "query"}, "fixed": {"v": 2, "by": "bot"}}
    reach.apply(shop(target, direct_write(body="form", **places)))
    agent = reach.agent()
    agent.result("refund_order", REFUND | {"note": "hello"})
    [sent] = target.received
    assert (sent.query, sent.headers["note"], sent.body) == ({"v": ["2"]}, "hello", b"amount=100&by=bot")
    assert agent.call("refund_order", REFUND | {"note": "a\r\nX: 1"}).http == 422
    assert agent.call("refund_order", REFUND | {"by": "me"}).http == 422


@pytest.mark.parametrize(
    ("content_type", "content", "result"),
    [
        ("text/plain", b"007", "007"),
        ("text/plain; charset=gbk", "已发货".encode("gbk"), "已发货"),
        ("text/html", b'{"a": 1}', {"a": 1}),
        ("application/json", b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        ("application/json", b"", None),
    ],
)
def test_answers_that_are_not_clean_json(reach, target, content_type, content, result):
    target.answer("GET", 200, content, {"Content-Type": content_type})
    reach.apply(shop(target, get_order()))
    assert reach.agent().result("get_order", ORDER) == result


def test_a_probe_without_its_secret_says_so(reach, target):
    assert "REACH_SECRET_SHOP" in reach.apply(shop(target, auth={"type": "bearer"}))
    assert reach.agent().call("get_order", ORDER).refusal == (403, "missing_credential")
    tested = reach.attempt("test", "shop")
    assert (tested.returncode, "Auth: missing" in tested.stdout, target.received) == (1, True, [])


def test_reach_test_reports_status_credential_and_boundary(reach, target):
    reach.apply(shop(target))
    lines = reach.run("test", "shop", "--timeout", "8").splitlines()
    assert {"Probe: shop", "Status: ok", "Auth: valid", "Allowed paths: /orders"} <= set(lines)
    target.answer("GET", 401)
    assert "Auth: rejected" in reach.attempt("test", "shop").stdout


def test_a_placeholder_with_a_colon_is_warned_of(reach, target):
    assert "write {order_id}" in reach.apply(shop(target, get_order(path="/orders/:order_id")))
