"""What a person reads when an MCP client asks to connect."""

from harness.clients import http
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
