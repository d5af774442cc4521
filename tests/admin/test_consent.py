"""What a person reads when an MCP client asks to connect."""

from urllib.parse import parse_qs, urlsplit

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from harness.browser import accessibility_faults, sign_in
from harness.clients import Agent, http
from harness.oauth_app import App
from harness.shop import get_order, refund_order, shop

REDIRECT = "http://127.0.0.1:1/back"


def test_the_page_says_who_what_and_how_long(reach, target):
    reach.apply(shop(target, get_order(), refund_order(allow=["user:sue"])), acts_for=["group:support"])
    client = http(reach.url)
    name = client.post("/oauth/register", json={"redirect_uris": [REDIRECT]}).json()["client_id"]
    query = {"client_id": name, "response_type": "code", "code_challenge": "c" * 43, "redirect_uri": REDIRECT}
    page = reach.person("sam").read(client.get("/oauth/authorize", params=query).headers["location"])
    assert "You are signed in as sam." in page and "has not been used for 30 days" in page
    assert "get_order" in page and "refund_order" not in page

    reach.person("admin").post(f"/admin/accounts/oauthclient/{name}/do/block/")
    refused = client.get("/oauth/authorize", params=query)
    assert (refused.status_code, refused.headers["content-type"]) == (400, "text/html; charset=utf-8")
    assert "This client cannot connect" in refused.text
    assert "<script>" not in client.get("/oauth/authorize", params=query | {"client_id": "<script>"}).text


def test_the_agent_that_is_described_is_the_one_connected(reach, target, page):
    reach.apply(shop(target, get_order()))
    reach.apply(shop(target, refund_order(), id="till"), id="cashier")
    app = App(reach, redirect_uris=[back := f"{target.url}/back"])
    sign_in(page, app.authorize(redirect_uri=back).headers["location"], "sam")
    assert "refund_order" not in page.inner_text("#page_form")
    with page.expect_navigation():
        page.click("#page_form a:text('cashier')")
    assert "refund_order" in page.inner_text("#page_form")
    assert accessibility_faults(page) == []
    with page.expect_navigation():
        page.click("[name=allow]")
    tokens = app.exchange(parse_qs(urlsplit(page.url).query)["code"][0], redirect_uri=back)
    tools = Agent(reach.url, tokens["access_token"]).rpc("tools/list").text
    assert "refund_order" in tools and "get_order" not in tools


def test_more_agents_take_no_more_queries(reach, target):
    from reach_platform.accounts.models import User

    browser, address = Client(SERVER_NAME="127.0.0.1"), App(reach).authorize().headers["location"]
    browser.force_login(User.objects.get(username="sam"))
    counts = []
    for number in range(3):  # the first round fills caches
        reach.apply(shop(target, get_order(name=f"get{number}"), id=f"s{number}"), id=f"bot{number}")
        with CaptureQueriesContext(connection) as made:
            assert f"bot{number}" in browser.get(address).text
        counts.append(len(made))
    assert counts[1] == counts[2]
