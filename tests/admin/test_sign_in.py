"""Passwords, and the company's own sign-in provider."""

import html

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.blank import database_for
from harness.clients import PASSWORD, Agent, Person, http, together
from harness.installation import Installation
from harness.provider import SECRET, Provider
from harness.shop import ORDER, shop
from harness.target import Target


def guess(url, name, password):
    client = http(url)
    client.get("/admin/login/")
    form = {"username": name, "password": password, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
    return client.post("/admin/login/", data=form)


def test_guesses_are_limited_even_when_sent_together(reach):
    name = reach.new_user()
    pages = [page.text for page in together(*[lambda: guess(reach.url, name, "wrong")] * 7)]
    assert sum("Too many wrong passwords" in page for page in pages) == 2
    assert "Too many wrong passwords" in guess(reach.url, name, PASSWORD).text
    assert [event["user"] for event in reach.events() if event["kind"] == "access.refused"] == [name] * 5
    assert guess(reach.url, "otto", PASSWORD).status_code == 302


def test_a_password_typed_as_the_name_stays_out_of_the_log(reach):
    guess(reach.url, "my-secret-password", "x")
    assert [event["user"] for event in reach.events()] == [""]


def test_changing_a_password_is_no_way_round_the_limit(reach):
    person = Person(reach.url, reach.new_user())
    new = {"new_password1": f"new {PASSWORD}", "new_password2": f"new {PASSWORD}"}
    assert person.post("/admin/password_change/", old_password=PASSWORD, **new).url.path.endswith("/done/")
    pages = [person.post("/admin/password_change/", old_password="wrong", **new).text for _ in range(6)]
    assert ["Too many" in page for page in pages] == [False] * 5 + [True]


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    with Provider() as provider, Target() as target:
        mapping = {"REACH_OIDC_GROUPS": "/Help Desk=support, Accounts=finance"}
        folder = tmp_path_factory.mktemp("sso")
        gateway = Installation(folder, **provider.variables, **mapping, **database_for(folder))
        gateway.apply(shop(target))
        gateway.serve()
        gateway.provider = provider
        yield gateway
        gateway.stop()
        assert "Traceback" not in gateway.log.read_text()
        assert SECRET not in gateway.log.read_text() + gateway.run("audit", "export")


def sign_in(company, following="", **claims):
    """The page that it ends on, and whether the person is in."""
    company.provider.claims, client = claims, http(company.url, follow_redirects=True)
    assert "company account" in client.get("/admin/login/").text
    form = {"csrfmiddlewaretoken": client.cookies["csrftoken"], "next": following}
    page = client.post("/admin/sso/oidc/login/", data=form)
    return page, client.get("/admin/").url.path == "/admin/"


def standing(company, name):
    groups = company.sql(
        "SELECT g.name FROM auth_group g JOIN accounts_user_groups m ON m.group_id = g.id "
        f"JOIN accounts_user u ON u.id = m.user_id WHERE u.username = '{name}'"
    )
    return sorted(group for (group,) in groups)


def test_the_provider_is_no_way_round_a_second_factor(company):
    claims = {"sub": "mfa", "preferred_username": "max"}
    assert sign_in(company, **claims)[1]
    company.sql(
        "INSERT INTO mfa_authenticator (type, data, created_at, user_id) "
        "SELECT 'totp', '{\"secret\": \"\"}', date_joined, id FROM accounts_user WHERE username = 'max'"
    )
    page, inside = sign_in(company, **claims)
    assert not inside and "Show that it is you" in page.text


def test_groups_and_department_follow_the_provider(company):
    ada = {"sub": "1", "preferred_username": "ada", "department": "Care"}
    page, inside = sign_in(company, "/admin/gateway/call/", **ada, groups=["/Help Desk", "Accounts", "admin"])
    assert inside and page.url.path == "/admin/gateway/call/"
    assert standing(company, "ada") == ["department:Care", "finance", "support"]
    page, inside = sign_in(
        company, "http://127.0.0.1:9/", **ada | {"department": "Stores"}, groups=["Accounts"]
    )
    assert inside and page.url.path == "/admin/"
    assert standing(company, "ada") == ["department:Stores", "finance"]
    assert sign_in(company, **ada)[1]  # some providers leave the claim out for a person with no groups
    assert standing(company, "ada") == ["department:Care"]


def test_only_a_verified_email_opens_an_account_that_exists(company):
    company.add_user("root", "--admin", "--email", "root@example.com")
    claims = {"sub": "2", "preferred_username": "root", "email": "root@example.com"}
    page, inside = sign_in(company, **claims)
    assert not inside and "Another account has your username" in html.unescape(page.text)
    assert sign_in(company, **claims, email_verified=True)[1]
    assert not sign_in(company, **claims | {"sub": "3"}, email_verified=True)[1]
    company.sql("UPDATE accounts_user SET is_active = false WHERE username = 'root'")
    assert not sign_in(company, **claims)[1]


def test_a_callback_that_nobody_began_signs_nobody_in(company):
    client = http(company.url, follow_redirects=True)
    page = client.get("/admin/sso/oidc/callback/?code=x&state=y")
    assert page.url.path == "/admin/login/" and "failed" in page.text
    assert client.get("/admin/sso/other/callback/").status_code == 404


def test_a_user_token_opens_a_session_only_if_the_provider_made_it_for_us(company):
    agent, token = company.agent(None), company.provider.token
    bea = {"sub": "4", "preferred_username": "bea", "groups": ["/Help Desk"]}
    opened = agent.post("/sessions", {"user_token": token(**bea)})
    assert Agent(company.url, opened["token"]).result("get_order", ORDER) == {"path": "/orders/7"}
    for faulty in (
        token(**bea, aud="another-app"),
        token(**bea, iss="http://127.0.0.1:9"),
        token(**bea, exp=1),
        token(rsa.generate_private_key(65537, 2048), **bea),
        token(sub="5", preferred_username="cy"),  # outside acts_for
        "nonsense",
    ):
        assert agent.post("/sessions", {"user_token": faulty}).refusal == (403, "permission_denied")


def test_entra_s_claims(installation, target):
    with Provider() as installation.provider:
        installation.variables |= installation.provider.variables | {"REACH_OIDC_AUDIENCES": "chat-app"}
        installation.variables |= {"REACH_OIDC_SUBJECT_CLAIM": "oid", "REACH_OIDC_TRUST_EMAIL": "true"}
        installation.add_user("ada", "--email", "ada@example.com")
        installation.apply(shop(target))
        installation.serve()
        ada = {"oid": "o-1", "email": "ada@example.com", "preferred_username": "ada@example.com"}
        assert sign_in(installation, sub="for-gateway", groups=["support"], **ada)[1]
        token = installation.provider.token(sub="for-chat-app", aud="chat-app", oid="o-1")
        assert installation.agent(None).post("/sessions", {"user_token": token}).http == 201
        assert sign_in(installation, sub="for-gateway", _claim_names={"groups": "src1"}, **ada)[1]
    assert standing(installation, "ada") == ["support"]
    [(alert,)] = installation.sql("SELECT message FROM gateway_alert")
    assert "no `groups` claim for ada" in alert
