import asyncio
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from harness.browser import accessibility_faults, sign_in
from harness.certificates import loopback_tls
from harness.clients import Agent, Person, together
from harness.oauth_app import REDIRECT, App
from harness.programs import TOOLS, eventually, missing, program
from harness.shop import ORDER, REFUND, shop
from harness.target import Target


@pytest.fixture
def app(reach, target):
    reach.apply(shop(target), acts_for=["group:support", "group:finance"])
    return App(reach)


def allow_in_browser(page, address, client_name):
    sign_in(page, address, "sam")
    assert client_name in page.inner_text(".reach h2")
    assert accessibility_faults(page) == []
    with page.expect_navigation():
        page.click("[name=allow]")


def test_the_official_python_client_needs_only_the_url(reach, target, page):
    reach.apply(shop(target))
    addresses = queue.Queue()

    async def talk():
        auth = BrowserAuth("Python client", open_url=lambda url: asyncio.to_thread(addresses.put, url))
        async with (
            asyncio.timeout(180),
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as session,
            Client(streamable_http_client(f"{reach.url}/mcp", http_client=session)) as client,
        ):
            return (await client.call_tool("get_order", ORDER)).structured_content

    with ThreadPoolExecutor(1) as thread:
        talking = thread.submit(asyncio.run, talk())
        allow_in_browser(page, addresses.get(timeout=30), "Python client")
        call = talking.result()
    assert (call["status"], reach.events_of(call)[0]["user"]) == ("succeeded", "sam")


def test_the_official_typescript_client_signs_in_and_refreshes(reach, target, page):
    if not (TOOLS / "node_modules/@modelcontextprotocol/client").exists():
        missing("@modelcontextprotocol/client")
    reach.apply(shop(target))
    script = (Path(__file__).parents[1] / "harness/oauth_client.mjs").read_text()
    command = [
        "timeout",
        "180",
        program("node"),
        "--input-type=module",
        "-e",
        script,
        f"{reach.url}/mcp",
        f"{target.url}/back",
    ]
    with subprocess.Popen(
        command, cwd=TOOLS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        allow_in_browser(page, node.stdout.readline(), "TypeScript client")
        assert node.communicate(f"{page.url}\n")[0] == "succeeded\n"


def test_a_token_acts_as_the_person_and_cannot_vote(reach, app):
    challenge = app.http.post("/mcp").headers["www-authenticate"]
    assert app.http.get(challenge.split('"')[1]).json()["resource"] == f"{reach.url}/mcp"
    assert "&lt;b&gt;Helper" in reach.person("fiona").get(app.authorize().headers["location"]).text
    tokens = app.connect(reach.person("fiona"))
    call, hers = reach.agent().call("refund_order", REFUND), Agent(reach.url, tokens["access_token"])
    assert hers.tool("get_order", ORDER)["error"]["code"] == "permission_denied"
    vote = {"decision": "approve", "digest": call["approval"]["digest"]}
    assert hers.post(f"/approvals/{call['approval']['id']}/reviews", vote).http == 403
    assert not app.works({"access_token": tokens["refresh_token"]})
    stored = str(reach.events()) + str(reach.sql("SELECT * FROM accounts_oauthtoken"))
    assert tokens["access_token"] not in stored and tokens["refresh_token"] not in stored


def test_what_is_refused_on_the_way(reach, app):
    sam = reach.person("sam")
    assert app.authorize(redirect_uri="https://elsewhere.example/back").status_code == 400
    assert (
        app.authorize(redirect_uri="http://127.0.0.1:2/back")
        .headers["location"]
        .startswith(f"{reach.url}/admin/")
    )
    assert "invalid_target" in app.authorize(resource="https://elsewhere.example/mcp").headers["location"]
    assert "invalid_request" in app.authorize(code_challenge_method="plain").headers["location"]
    assert app.consent(sam, deny="") == {"error": "access_denied", "state": "s", "iss": reach.url}
    assert app.consent(reach.person("otto")) == {}
    assert "has expired" in sam.read("/admin/accounts/key/authorize/?request=forged")
    code = app.consent(sam)["code"]
    assert (
        app.exchange(code, code_verifier="w" * 50)["error"]
        == App(reach).exchange(code)["error"]
        == "invalid_grant"
    )
    assert app.exchange(code, resource="https://elsewhere.example/mcp")["error"] == "invalid_target"
    tokens = app.exchange(code)
    assert app.works(tokens)
    assert app.exchange(code)["error"] == "invalid_grant" and not app.works(tokens)
    for address in ("http://elsewhere.example/back", "javascript:alert(1)", "https://a.example/#x"):
        assert App(reach, redirect_uris=[address]).registered.json()["error"] == "invalid_redirect_uri"


def test_a_refresh_token_works_again_only_for_a_moment(reach, app):
    first = app.connect(reach.person("sam"))
    reach.sql("UPDATE accounts_oauthtoken SET expires_at = '2020-01-01' WHERE kind = 'access'")
    second = app.refresh(first)
    assert not app.works(first) and app.works(second)
    answers = together(*[lambda: app.refresh(second)] * 4)
    assert all(map(app.works, answers))
    reach.sql("""UPDATE accounts_oauthtoken SET request = '{"used_at": 1, "scopes": []}' WHERE is_used""")
    assert app.refresh(second)["error"] == "invalid_grant" and app.works(app.refresh(answers[0]))
    assert "was presented again" in reach.person("admin").read("/admin/")


def test_what_real_clients_send_is_accepted(reach, app):
    bare = App(reach, redirect_uris=["http://127.0.0.1:1"])
    asked = bare.authorize(redirect_uri="http://127.0.0.1:2", resource=f"{reach.url}/mcp?tools=all")
    assert asked.headers["location"].startswith(f"{reach.url}/admin/")
    tokens = app.connect(reach.person("sam"))
    form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"], "client_id": app.id}
    assert app.works(app.http.post("/oauth/token", data=form | {"scope": "offline_access"}).json())


def test_a_clients_document_is_not_fetched_from_a_private_address(reach, target, app):
    address = target.url.replace("http:", "https:") + "/client.json"
    assert app.authorize(client_id=address).status_code == 400
    assert address not in str(reach.events())


@pytest.mark.parametrize("how", ["the person", "an admin", "the client", "disabled", "blocked", "acts_for"])
def test_a_connection_ends(reach, target, app, how):
    name = reach.new_user("--group", "support")
    person = Person(reach.url, name)
    tokens = app.connect(person)
    assert app.works(tokens) and "Connection" in person.read("/admin/accounts/key/")
    [(key,)] = reach.sql(f"SELECT id FROM accounts_key WHERE client_id = '{app.id}'")
    {
        "the person": lambda: person.post(f"/admin/accounts/key/{key}/do/revoke/"),
        "an admin": lambda: reach.person("admin").post(f"/admin/accounts/key/{key}/do/revoke/"),
        "the client": lambda: app.http.post(
            "/oauth/revoke", data={"token": tokens["refresh_token"], "client_id": app.id}
        ),
        "disabled": lambda: reach.run("user", "disable", name),
        "blocked": lambda: reach.person("admin").post(f"/admin/accounts/oauthclient/{app.id}/do/block/"),
        "acts_for": lambda: reach.apply(shop(target), acts_for=[]),
    }[how]()
    assert Agent(reach.url, tokens["access_token"]).call("get_order", ORDER).http in (401, 403)
    assert "error" in app.refresh(tokens)


@pytest.mark.system
def test_registration_is_restricted_limited_and_pruned(installation):
    installation.variables["REACH_OAUTH_CLIENTS"] = "localhost, cursor:"
    installation.serve()
    assert "not allowed" in App(installation, redirect_uris=["https://a.example/back"]).registered.text
    assert App(installation, redirect_uris=["cursor://app/back"]).id
    several = App(installation, redirect_uris=["https://a.example/back", "cursor://app/back"])
    assert several.authorize(redirect_uri="cursor://app/back").status_code == 302
    assert several.authorize(redirect_uri="https://a.example/back").status_code == 400
    given = {"redirect_uris": ["cursor://app/back"], "token_endpoint_auth_method": "none"}
    statuses = [several.http.post("/oauth/register", json=given).status_code for _ in range(599)]
    assert statuses == [201] * 597 + [429] * 2
    installation.sql("UPDATE accounts_oauthclient SET created_at = '2020-01-01'")
    eventually(lambda: not installation.sql("SELECT id FROM accounts_oauthclient"))


@pytest.mark.system
def test_a_clients_document_is_fetched_from_a_named_host(installation, tmp_path):
    with Target(loopback_tls(tmp_path)) as host:
        address = f"{host.url}/client.json"
        host.answer("GET", 200, {"client_id": address, "client_name": "Helper", "redirect_uris": [REDIRECT]})
        installation.variables |= {
            "REACH_OAUTH_CLIENTS": "localhost",
            "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
        }
        installation.add_user("sam", "--group", "support")
        installation.apply()
        installation.serve()
        app = App(installation)
        app.id = address
        assert app.works(app.connect(installation.person("sam")))
