"""A target's own API, through /via."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import http
from harness.shell import waiting
from harness.shop import TOKEN, direct_write, get_order, refund_order, schema, shop

NOW = {"Prefer": "wait=0"}


def program(reach, user="sam"):
    return http(f"{reach.url}/via/shop", headers={"Authorization": f"token {reach.agent(user).key}"})


def test_a_read_gets_the_targets_answer_and_the_key_goes_no_further(reach, target):
    listing = {"name": "list", "path": "/orders", "parameters": schema(page="integer", tag={"type": "array"})}
    reach.apply(
        shop(
            target,
            get_order(result={"mask": ["card"]}),
            listing,
            get_order(name="file", path="/orders/{order_id}/file"),
        )
    )
    link = f'<{target.url}/orders?page=3>; rel="next", <https://elsewhere.example/?sig=1>; rel="help"'
    target.answer("GET /orders", 206, [TOKEN], {"Link": link, "Set-Cookie": "a=b"})
    target.answer("GET /orders/7", 200, {"card": "4242", "paid": 1.10})
    target.answer("GET /orders/8", 404, {"message": "No such order"})
    target.answer("GET /orders/7/file", 200, b'{ "a":  1 }\r\n', {"Content-Type": "text/plain"})
    key = reach.agent().key
    client = http(f"{reach.url}/via/shop", auth=("anyone", key))
    page = client.get("/orders?page=2&tag=a&tag=b", headers={"X-Other": "dropped", "Cookie": "c=d"})
    assert (page.status_code, page.json(), page.headers["Link"]) == (
        206,
        ["***"],
        f'<{reach.url}/via/shop/orders?page=3>; rel="next"',
    )
    assert (page.headers["Content-Security-Policy"], "set-cookie" in page.headers) == ("sandbox", False)
    [seen] = target.received
    assert (
        seen.target == "/orders?page=2&tag=a&tag=b"
        and not {"X-Other", "Cookie"} & set(seen.headers)
        and key not in str(seen.headers)
    )
    assert reach.agent().get(f"/calls/{page.headers['Reach-Call-Id']}")["params"] == {
        "page": 2,
        "tag": ["a", "b"],
    }
    assert client.get("/orders/7").json() == {"card": "***", "paid": 1.1}
    assert (client.get("/orders/8").status_code, client.get("/orders/8").json()) == (
        404,
        {"message": "No such order"},
    )
    assert client.get("/orders/7/file").content == b'{ "a":  1 }\r\n'
    assert [
        http(reach.url).get("/via/shop/orders").status_code,
        program(reach, "otto").get("/orders").status_code,
    ] == [401, 403]


def test_no_trick_sends_anything_but_what_the_action_says(reach, target):
    secret = {"name": "totals", "path": "/orders/totals", "allow": ["group:finance"]}
    reach.apply(shop(target, get_order(), direct_write(), secret))
    client, refunds, as_json = program(reach), "/orders/7/refunds", {"Content-Type": "application/json"}
    for status, method, path, more in [
        (403, "GET", "/orders/totals", {}),
        (403, "GET", "/orders/%74otals/", {}),
        (403, "GET", "/orders/7%2Frefunds", {}),
        (403, "GET", "/orders/%2e%2e", {}),
        (403, "GET", "/orders/%252e%252e", {}),
        (403, "DELETE", "/orders/7", {}),
        (422, "GET", "/orders/7?_method=DELETE", {}),
        (422, "GET", "/orders/7?note=a&note=b", {}),
        (422, "GET", "/orders/7?order_id=8", {}),
        (422, "GET", "/orders/7", {"headers": {"If-Match": "1"}}),
        (422, "GET", "/orders/7", {"headers": {"Accept": "text/event-stream"}}),
        (422, "POST", f"{refunds}?dryRun=All", {"json": {"amount": 1}}),
        (422, "POST", refunds, {"json": {"amount": 1, "order_id": "8"}}),
        (422, "POST", refunds, {"content": '{"amount": 1, "amount": 900}', "headers": as_json}),
        (422, "POST", refunds, {"content": '{"amount": 1}', "headers": {"Content-Type": "text/plain"}}),
        (422, "POST", refunds, {"content": "amount=1", "headers": as_json}),
        (413, "POST", refunds, {"json": {"amount": 1, "note": "x" * 2**20}}),
    ]:
        answer = client.request(method, path, **more)
        assert (answer.status_code, answer.json().keys()) == (status, {"message", "error"}), (
            path,
            more,
            answer.text,
        )
    assert not target.received
    assert (
        client.post(refunds, json={"amount": 1}, headers={"X-HTTP-Method-Override": "DELETE"}).status_code
        == 200
    )
    assert "X-HTTP-Method-Override" not in target.received[0].headers


def test_forms_files_and_bytes(reach, target):
    def action(name, parameters, **keys):
        return direct_write(name=name, path=f"/orders/{name}", parameters=parameters, **keys)

    lines = {"type": "array", "items": {"properties": {"count": {"type": "integer"}}}}
    reach.apply(
        shop(
            target,
            action("form", schema(paid="boolean", lines=lines), body="form", styles={"lines": "deep"}),
            action("parts", schema(note="string", file="object"), body="multipart"),
            action("bytes", schema(file="object"), body="raw", body_from="file"),
        )
    )
    client, content = program(reach), bytes(range(256))
    target.answer("POST /orders/bytes", 201, content, {"Content-Type": "image/png"})
    form = client.post("/orders/form", data={"paid": "true", "lines[0][count]": "2"})
    assert reach.agent().get(f"/calls/{form.headers['Reach-Call-Id']}")["params"] == {
        "paid": True,
        "lines": [{"count": 2}],
    }
    client.post("/orders/parts", data={"note": "é"}, files={"file": ("a.bin", content, "image/png")})
    assert (
        client.post("/orders/bytes", content=content, headers={"Content-Type": "image/png"}).content
        == content
    )
    form, parts, raw = (request.body for request in target.received)
    assert (form, raw) == (b"paid=true&lines%5B0%5D%5Bcount%5D=2", content)
    assert all(piece in parts for piece in (content, "é".encode(), b'filename="a.bin"'))


def test_a_call_that_waits_runs_once_however_its_program_asks(reach, target):
    reach.apply(shop(target, refund_order(dedupe_window=0)))
    client, fiona = program(reach), reach.person("fiona")

    def refund(amount, **headers):
        return client.post("/orders/7/refunds", json={"amount": amount}, headers=headers)

    with ThreadPoolExecutor() as background:
        held = background.submit(refund, 1)
        fiona.review(waiting(fiona))
        assert (held.result().status_code, "reach-repeated" in held.result().headers) == (200, False)
    pending = refund(2, **NOW)
    assert (pending.status_code, pending.json()["error"]["code"]) == (403, "pending_approval")
    call = waiting(fiona)
    assert call["approval"]["url"] in pending.json()["message"]
    fiona.review(call)
    reach.agent().wait(call)
    assert (joined := refund(2)).status_code == 200 and joined.headers["Reach-Repeated"] == "true"
    assert refund(2, **NOW).status_code == 403  # its answer was delivered, so this is a new one
    assert [request.json["amount"] for request in target.writes] == [1, 2]


def test_an_unmatched_request_becomes_an_action_in_one_step(reach, target):
    reach.apply(shop(target))
    client, admin, page = program(reach), reach.person("admin"), reach.page_of("probe", "shop")
    refused = client.put("/orders/7/notes?draft=1", json={"text": "zq-private"})
    assert (refused.status_code, "PUT /orders/7/notes" in refused.json()["message"]) == (403, True)
    assert "PUT /orders/{id}/notes" in admin.read(page) and "zq-private" not in admin.read(page) + str(
        reach.events()
    )
    [(row,)] = reach.sql("SELECT max(id) FROM gateway_unmatchedrequest")
    assert "Added: shop_put_orders_one_notes" in admin.post(f"{page}../do/adopt/", request=row).text
    assert (
        client.put("/orders/8/notes?draft=1", json={"text": "a"}, headers=NOW).json()["error"]["code"]
        == "pending_approval"
    )


@pytest.fixture
def graphql(reach, target):
    close = {"name": "close", "mutation": "closeIssue", "auth_level": 1, "parameters": schema(input="object")}
    reach.write_policy(
        {"id": "not-7", "actions": ["close"], "when": "params.input.id == '7'", "then": "deny"}
    )
    reach.apply(shop(target, close, graphql="/graphql", result={"mask": ["email"]}))
    client = program(reach)
    return lambda query, **more: client.post("/graphql", json={"query": query, **more})


def test_graphql_queries_are_one_read_and_a_mutation_is_its_action(reach, target, graphql):
    target.answer("POST", 200, {"data": {"user": {"email": "a@b.example"}}})
    assert graphql("{ user { email } }").json() == {"data": {"user": {"email": "***mple"}}}
    document = 'mutation M($id: ID = "8", $n: Int) { done: closeIssue(input: {id: $id, why: DONE, note: "a\\"b"}) { ...F } } '
    answer = graphql(document + "fragment F on P { notes(first: $n) }", variables={"n": 2})
    params = reach.agent().get(f"/calls/{answer.headers['Reach-Call-Id']}")["params"]
    assert params["input"] == {"id": "8", "why": "DONE", "note": 'a"b'} and "DONE" not in json.dumps(
        params["reach_graphql"]
    )
    sent = target.received[-1].json
    assert 'why: DONE, note: "a\\"b"' in sent["query"] and sent["variables"] == {"id": "8", "n": 2}
    assert reach.agent().call("close", {"input": {"id": "9"}})["status"] == "succeeded"


def test_nothing_hides_a_mutation_or_a_masked_field(reach, target, graphql):
    close = 'closeIssue(input: {id: "8"}) { id }'
    for status, query, more in [
        (422, "{ user { name: email } }", {}),
        (422, "{ user { ...F } } fragment F on User { name: email }", {}),
        (422, 'mutation { closeIssue(input: {id: "8"}) { name: email } }', {}),
        (422, f"query A {{ a }} mutation B {{ {close} }}", {"operationName": "A"}),
        (422, f"mutation {{ {close} b: {close} }}", {}),
        (422, f"mutation {{ ...F }} fragment F on Mutation {{ {close} }}", {}),
        (422, "subscription { a }", {}),
        (422, "{a" * 3000 + "}" * 3000, {}),
        (403, "mutation { closeIssue: deleteAll { id } }", {}),
        (403, 'mutation($i: I = {id: "7"}) { closeIssue(input: $i) { id } }', {}),
    ]:
        assert graphql(query, **more).status_code == status, query
    assert program(reach).post("/graphql", json=[{"query": "{ a }"}]).status_code == 422
    assert reach.agent().call("shop_query", {"query": f"mutation {{ {close} }}"}).http == 422
    assert not target.received
