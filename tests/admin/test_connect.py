"""Connecting each kind of system in a browser, with no JSON, YAML or CEL typed."""

import json
import re
import uuid
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness.browser import editor, pick, sign_in, unfold
from harness.certificates import loopback_tls
from harness.clients import PASSWORD, Agent, Person
from harness.oauth import Provider
from harness.shop import ORDER, shop
from harness.target import Target
from harness.vendors import Vendors
from harness.wrapped import Wrapped


def click(page, name, role="button"):
    with page.expect_navigation():
        page.locator("#main").get_by_role(role, name=name).first.click()


def enter(page, **fields):
    for name, value in fields.items():
        field = page.locator(f"[name={name}]")
        field.select_option(value) if field.evaluate("(field) => field.tagName") == "SELECT" else field.fill(
            value
        )


@pytest.fixture
def connect(reach, page):
    def start(kind, recipient=None, **fields):
        sign_in(page, f"{reach.url}/admin/probes/probe/connect/", "admin")
        click(page, kind, "link")
        unfold(page)
        enter(page, id="it", **fields)
        if recipient:
            pick(editor(page, "recipients"), recipient)
        page.click("#test")
        expect(page.locator("#tested")).to_have_text("The target answers.", timeout=30_000)
        click(page, "Save")
        expect(page.locator("#tested")).to_contain_text("The target answers.")

    return start


def finish(reach, page, *actions):
    """From picking actions to the key, which is for sam."""
    for name in actions:
        page.check(f"[name=chosen][value='{name}']")
    click(page, "Continue")
    pick(editor(page, "allow"), "support")
    pick(editor(page, "approvers"), "finance")
    page.fill("[name=agent]", "bot")
    click(page, "Continue")
    click(page, "Next: the key", "link")
    pick(editor(page, "user"), "sam")
    click(page, "Create")
    return Agent(reach.url, page.inner_text("#token"))


def approved(reach, agent, action, params):
    call = agent.call(action, params)
    assert call.http == 202, call
    reach.person("fiona").review(call)
    ended = agent.wait(call)
    assert ended["status"] == "succeeded", ended
    return ended


def describe_one_request(page):
    click(page, "Or describe one request", "link")
    enter(page, name="get_order", path="/orders/{order_id}")
    page.focus("[name=title]")
    expect(editor(page, "parameters").get_by_label("Name")).to_have_value("order_id")
    click(page, "Save")


def test_from_an_empty_project_to_an_approved_write(installation, target, page, tmp_path):
    installation.add_user("root", "--admin")
    installation.serve()
    amount = {"schema": {"type": "object", "properties": {"amount": {"type": "number"}}}}
    operations = {
        "get": {"operationId": "list"},
        "post": {"operationId": "refund", "requestBody": {"content": {"application/json": amount}}},
    }
    (document := tmp_path / "api.json").write_text(
        json.dumps({"openapi": "3.0.0", "paths": {"/refunds": operations}})
    )

    sign_in(page, f"{installation.url}/admin/", "root")
    click(page, "Connect a system", "link")
    click(page, "A web API", "link")
    expect(page.locator("[name=auth__token]")).to_be_hidden()
    enter(page, id="shop", base_url=target.url, auth__type="bearer", auth__token="shop-token")
    click(page, "Save")
    page.set_input_files("[name=file]", document)
    click(page, "List its operations")
    page.check("[value=shop_refund]")
    click(page, "Continue")
    click(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("need someone else")
    page.click("#newcomer summary")
    page.fill("[name=person-username]", "fiona")
    page.fill("[name=person-password]", PASSWORD)
    click(page, "Add this person")
    click(page, "Continue")
    click(page, "shop_refund", "link")
    page.fill("[name='param.amount']", "80")
    click(page, "Call")
    waiting = urlsplit(page.inner_text("#approval")).path
    click(page, "Next: the key", "link")
    click(page, "Create")

    agent, fiona = Agent(installation.url, page.inner_text("#token")), Person(installation.url, "fiona")
    assert "from agent_reach import Client" in page.inner_text(".reach") and list(agent.tools()) == [
        "shop_refund"
    ]
    digest = re.search(r'name="digest" value="(\w+)"', fiona.read(waiting))[1]
    fiona.post(waiting.replace("change", "do/review"), decision="approve", digest=digest)
    assert agent.wait(agent.get("/calls")["calls"][0])["status"] == "succeeded"
    assert [(sent.json, sent.headers["Authorization"]) for sent in target.writes] == [
        ({"amount": 80}, "Bearer shop-token")
    ]


def test_oauth2(reach, target, page, connect):
    Provider(target)
    client = {
        "auth__token_endpoint": f"{target.url}/token",
        "auth__client_id": "a",
        "auth__client_secret": "s3cret",
    }
    connect("A web API", base_url=target.url, auth__type="oauth2", **client)
    describe_one_request(page)
    assert finish(reach, page).call("get_order", ORDER).http == 200


def test_hmac_under_a_private_ca(reach, page, connect, tmp_path):
    with Target(loopback_tls(tmp_path)) as target:
        connect(
            "A web API",
            base_url=target.url,
            auth__type="hmac",
            auth__secret="signing",
            tls__ca_file=str(tmp_path / "ca.pem"),
        )
        describe_one_request(page)
        assert finish(reach, page).call("get_order", ORDER).http == 200
        assert target.received[-1].headers["X-Signature"]


def test_a_database(reach, page, connect, db):
    connect("A database", target=db.url)
    by_key = [f"it_{verb}_orders" for verb in ("get", "update", "add", "delete")]
    agent = finish(reach, page, *by_key, "it_get_items", "table:orders", "it_select")
    approved(reach, agent, "it_add_orders", {"id": 9, "owner": "sam", "amount": 1.5})
    assert approved(reach, agent, "it_update_orders", {"id": 9, "status": "void"})["undoable"]
    assert agent.result("it_get_orders", {"id": 9})["rows"] == [
        {"id": 9, "owner": "sam", "status": "void", "amount": 1.5, "phone": None}
    ]
    approved(reach, agent, "it_delete_orders", {"id": 9})
    assert [agent.call("it_select", {"table": table}).http == 200 for table in ("orders", "items")] == [
        True,
        False,
    ]


def test_an_mcp_server(reach, target, page, connect):
    target.routes["POST"] = Wrapped()
    connect("An MCP server", url=f"{target.url}/mcp")
    page.check("[name=reads][value=it_echo]")
    agent = finish(reach, page, "it_echo", "it_variable")
    assert agent.result("it_echo", {"text": "hi"})["content"][0]["text"] == "hi"
    assert (sorted(agent.tools()), agent.call("it_variable", {"text": "x"}).http) == (
        ["it_echo", "it_variable"],
        202,
    )


def test_a_folder(reach, page, connect, tmp_path):
    (tmp_path / "prices.csv").write_text("a,b\n1,2\n")
    connect("A folder", root=str(tmp_path))
    expect(page.locator("#tested")).to_contain_text("prices.csv")
    approved(
        reach, finish(reach, page, "it_read", "it_write"), "it_write", {"path": "new.txt", "content": "x"}
    )


def test_messages(reach, target, page, connect):
    entry = Vendors(target).probe("feishu_app")
    connect(
        "Messages", "finance", **{key: entry[key] for key in ("channel", "app_id", "app_secret", "api_url")}
    )
    agent = finish(reach, page, "it_send")
    assert agent.call("it_send", {"to": "fiona", "text": "Hello"}).http in (200, 202)


def test_a_website(reach, target, page, connect):
    target.answer("GET", 200, b"<h1>Stock</h1>", {"Content-Type": "text/html"})
    connect("A website without an API", entry_url=target.url)
    assert "Stock" in json.dumps(finish(reach, page, "it_read").result("it_read"))


def test_the_only_caller_cannot_be_the_only_approver(reach, target):
    alone = reach.new_user("--group", group := f"solo{uuid.uuid4().hex[:6]}")
    reach.apply(shop(target))
    address = reach.page_of("probe", "shop").replace("change", "access")
    said = reach.person("admin").post(address, allow=f"user:{alone}", approvers=f"group:{group}", agent="bot")
    assert "someone else to approve" in said.text
