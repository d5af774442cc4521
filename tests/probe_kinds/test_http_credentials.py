"""OAuth, signatures, TLS, personal credentials, response rules and retries."""

import base64
import hashlib
import hmac
import ssl
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import trustme

from harness.clients import Agent, together
from harness.oauth import Provider
from harness.programs import free_port
from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, shop
from harness.target import Target


@pytest.fixture
def provider(target):
    return Provider(target)


def test_client_credentials_are_fetched_once_and_ahead_of_expiry(reach, provider):
    provider.lifetime = 2
    reach.apply(provider.probe({"scope": "orders"}))
    agent = reach.agent()
    assert [agent.result("get_order", ORDER) for _ in range(2)] == [{"you_sent": "Bearer ***"}] * 2
    basic = "Basic " + base64.b64encode(b"a+b:s3cret%2F%2B").decode()
    assert provider.issued == [({"grant_type": "client_credentials", "scope": "orders"}, basic)]
    time.sleep(1.5)
    agent.result("get_order", ORDER)
    assert len(provider.issued) == 2
    assert [event["kind"] for event in reach.events()].count("token.requested") == 2
    assert "access-" not in str(reach.events()) + str(reach.sql("SELECT * FROM probes_token"))


def test_eight_calls_over_two_processes_refresh_once(installation, provider):
    installation.add_user("sam", "--group", "support")
    installation.write(provider.probe({"refresh_token": "refresh-0"}))
    installation.serve()
    installation.serve(port=(second := free_port()))
    first = installation.agent()
    agents = [first, Agent(f"http://127.0.0.1:{second}", first.key)] * 4
    for refreshes in (1, 2):
        calls = together(*(partial(agent.call, "get_order", ORDER) for agent in agents))
        assert ({call.http for call in calls}, len(provider.issued)) == ({200}, refreshes)
        provider.valid = None


def test_after_a_401_a_read_is_repeated_once_and_a_write_never(reach, provider, target):
    reach.apply(provider.probe())
    agent = reach.agent()
    agent.result("get_order", ORDER)
    provider.valid = None
    assert agent.call("refund_order", REFUND)["status"] == "failed"
    assert [request.path for request in target.received[2:]] == ["/orders/7/refunds"]
    assert agent.call("refund_order", REFUND)["status"] == "succeeded"
    target.answer("GET", 401)
    target.received.clear()
    assert agent.call("get_order", ORDER).http == 502
    assert [request.path for request in target.received] == ["/orders/7", "/token", "/orders/7"]


def test_a_spent_refresh_token_asks_for_a_new_one(reach, provider):
    reach.apply(provider.probe({"refresh_token": "refresh-spent"}))
    assert "invalid_grant" in reach.agent().call("get_order", ORDER)["error"]["message"]
    assert "Auth: rejected" in reach.attempt("test", "shop").stdout


def test_each_person_s_own_credential_is_used_and_never_the_service_s(reach, target):
    override = {"permission_mode": "override", "override_reason": "shared catalogue"}
    reach.apply(
        shop(target, get_order(), get_order(name="as_service", **override), personal_credentials=True)
    )
    agent, sam = reach.agent(), reach.person("sam")
    assert (agent.call("get_order", ORDER).refusal, target.received) == ((403, "missing_credential"), [])
    assert "sams-token" not in sam.save("/admin/probes/credential/", **{"auth.token": "sams-token"}).text
    agent.result("get_order", ORDER)
    agent.result("as_service", ORDER)
    installation, service = (request.headers for request in target.received)
    assert (installation["Authorization"], service["Reach-User"]) == ("Bearer sams-token", None)
    assert "sams" not in service["Authorization"]
    assert "shop" not in reach.person("otto").read("/admin/probes/credential/")

    reach.person("admin").save(reach.page_of("probe", "shop"), base_url=f"{target.url}/moved")
    assert agent.call("get_order", ORDER).refusal == (403, "missing_credential")


def test_hmac_signs_what_is_sent(reach, target):
    reach.apply(shop(target, direct_write(), auth={"type": "hmac", "secret": "signing-key", "key_id": "k1"}))
    reach.agent().result("refund_order", REFUND)
    [sent] = target.received
    text = f"{sent.headers['X-Timestamp']}\nPOST\n/orders/7/refunds\n{hashlib.sha256(sent.body).hexdigest()}"
    assert sent.headers["X-Signature"] == hmac.new(b"signing-key", text.encode(), "sha256").hexdigest()
    assert sent.headers["X-Key-Id"] == "k1"


def test_a_private_ca_and_a_client_certificate(reach, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("reach").private_key_and_cert_chain_pem.write_to_path(
        cert := str(tmp_path / "cert.pem")
    )
    with Target(context) as target:
        statuses = []
        for tls in (
            {"cert_file": cert},
            {"ca_file": ca},
            {"ca_file": "missing"},
            {"ca_file": ca, "cert_file": cert},
        ):
            reach.apply(shop(target, tls=tls))
            statuses.append(reach.agent().call("get_order", ORDER).http)
    assert statuses == [502, 502, 502, 200]


def test_failure_and_expiry_inside_an_http_200(reach, provider, target):
    rules = {
        "ok_when": "body.errcode == 0",
        "refresh_when": "body.errcode == 42001",
        "message": "body.errmsg",
    }
    reach.apply(provider.probe(response=rules))
    agent, codes = reach.agent(), [42001, 0, 310000]
    target.routes["GET"] = lambda request: request.reply(200, {"errcode": codes.pop(0), "errmsg": "bad sign"})
    assert (agent.result("get_order", ORDER)["errcode"], len(provider.issued)) == (0, 2)
    failed = agent.call("get_order", ORDER)
    assert (failed["status"], "bad sign" in failed["error"]["message"]) == ("failed", True)
    target.answer("POST", 200, b"<html>maintenance</html>")
    assert agent.call("refund_order", REFUND)["status"] == "unknown"
    wrong = reach.write(provider.probe(response={"ok_when": "bdy.ok"}), name="a.yaml")
    assert "not valid CEL" in reach.attempt("apply", wrong).stderr


def test_reads_are_retried_within_bounds_and_writes_are_not(reach, target):
    reach.apply(shop(target, get_order(), direct_write()))
    agent, arrivals = reach.agent(), []

    def busy_once(request):
        arrivals.append(time.monotonic())
        request.reply(429 if len(arrivals) == 1 else 200, {}, {"Retry-After": "1"})

    target.routes["GET"] = busy_once
    call = agent.call("get_order", ORDER)
    assert (call.http, arrivals[1] - arrivals[0] >= 1) == (200, True)
    assert "read.retried" in [event["kind"] for event in reach.events_of(call)]
    for route, action, headers, requests in [
        ("GET", "get_order", {}, 3),
        ("GET", "get_order", {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 1),
        ("POST", "refund_order", {}, 1),
    ]:
        target.received.clear()
        target.answer(route, 503, headers=headers)
        call = agent.call(action, REFUND if route == "POST" else ORDER)
        assert (call["status"], len(target.received)) == ("failed", requests)
    assert call["id"] in target.received[0].headers["Idempotency-Key"]


def test_a_slow_token_does_not_eat_a_write_s_time(reach, provider, target):
    target.routes["POST /token"] = lambda request: time.sleep(1) or provider.issue(request)
    reach.apply(provider.probe(timeout="1s"))
    assert reach.agent().call("refund_order", REFUND)["status"] == "succeeded"


def test_one_person_s_wrong_credential_does_not_open_the_breaker(reach, target):
    target.answer("GET", 401)
    reach.apply(shop(target, personal_credentials=True))
    reach.person("sam").save("/admin/probes/credential/", **{"auth.token": "wrong-token"})
    agent = reach.agent()
    assert {agent.call("get_order", ORDER).http for _ in range(7)} == {502}


def test_a_secret_for_the_body_goes_under_auth_and_not_fixed(reach, target):
    fixed = reach.write(shop(target, direct_write(fixed={"app_secret": "in-the-body"})), name="a.yaml")
    assert "looks like a secret" in reach.attempt("apply", fixed).stderr
    reach.apply(
        shop(target, direct_write(), auth={"type": "api_key", "field": "app_secret", "key": "in-the-body"})
    )
    reach.agent().result("refund_order", REFUND)
    assert (target.writes[0].json["app_secret"], "in-the-body" in str(reach.events())) == (
        "in-the-body",
        False,
    )


def test_extra_token_parameters_are_sent_and_a_new_token_voids_no_approval(reach, provider):
    provider.lifetime = 0
    entry = provider.probe({"token_params": {"audience": "urn:shop"}})
    reach.apply(entry | {"actions": [get_order(), refund_order()]})
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)
    agent.result("get_order", ORDER)
    reach.person("fiona").review(call)
    assert agent.wait(call)["status"] == "succeeded"
    assert [form["audience"] for form, _ in provider.issued] == ["urn:shop"] * 2


def test_the_lease_of_a_process_that_died_is_waited_for_and_then_taken(reach, provider):
    reach.apply(provider.probe())
    agent = reach.agent()
    agent.result("get_order", ORDER)
    until = datetime.now(UTC) + timedelta(seconds=1)
    moment = until.isoformat(" ") if "DATABASE_URL" in reach.variables else f"{until:%Y-%m-%d %H:%M:%S.%f}"
    reach.sql(f"UPDATE probes_token SET fresh_until = '2020-01-01 00:00:00', leased_until = '{moment}'")
    together(*[lambda: agent.result("get_order", ORDER)] * 3)
    assert datetime.now(UTC) > until and len(provider.issued) == 2


def test_a_token_that_no_header_can_carry_is_explained(reach, target):
    reach.apply(shop(target, direct_write(), auth={"type": "bearer", "token": "the-token…"}))
    call = reach.agent().call("refund_order", REFUND)
    assert (call["status"], target.received) == ("failed", [])
    assert "must be entered again" in call["error"]["message"]
