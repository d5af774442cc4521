"""What is sent to a target and made of its answer, with no setting to help."""

import base64
import uuid
from urllib.parse import parse_qsl

from harness.oauth import Provider
from harness.shop import (
    OPEN_TO_SUPPORT,
    ORDER,
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    direct_write,
    get_order,
    refund_order,
    schema,
    shop,
)

HTML = b"<html><h1>404 Not Found</h1></html>"


def test_a_404_from_a_proxy_does_not_mean_that_a_fact_is_absent(reach, target):
    reach.write_policy(
        {"id": "ban", "actions": ["refund_order"], "when": "facts.ban != null", "then": "deny"}
    )
    write = direct_write(facts={"ban": ORDER_FACT}, dedupe_window=0)
    reach.apply(shop(target, get_order(max_result_size="2KB"), write))
    agent = reach.agent()
    for status, body, media_type in [
        (404, HTML, "text/html"),
        (410, HTML, "application/xhtml+xml"),
        (404, HTML, "application/json"),
        (404, HTML * 100, "text/html"),
        (404, "<p>找不到</p>".encode("gbk"), "text/html"),
        (404, b"404 page not found", "text/plain"),
    ]:
        target.answer("GET", status, body, {"Content-Type": media_type})
        assert agent.call("refund_order", REFUND).refusal == (502, "fact_unavailable"), body
    assert not target.writes
    for body, media_type in [({"error": "none"}, "text/html"), (b"", "text/html"), (b"<Error/>", "text/xml")]:
        target.answer("GET", 404, body, {"Content-Type": media_type})
        assert agent.call("refund_order", REFUND)["status"] == "succeeded", body
    target.answer("GET", 404, HTML, {"Content-Type": "text/html"})
    reach.apply(shop(target, get_order(absent_when="status == 404"), write))
    assert agent.call("refund_order", REFUND)["status"] == "succeeded"


def test_integers_and_spaces_are_sent_as_every_server_reads_them(reach, target):
    count = {"anyOf": [{"$ref": "#/$defs/count"}, {"type": "null"}]}
    lines = {"type": "array", "items": schema(count=count, price="number", size={"enum": [1, 2]})}
    parameters = schema("order_id", order_id="integer", q="string", lines=lines)
    write = direct_write(
        parameters=parameters | {"$defs": {"count": {"type": "integer"}}}, locations={"q": "query"}
    )
    reach.apply(shop(target, write, auth={"type": "api_key", "query": "key", "key": "two words"}))
    params = {"order_id": 7.0, "q": "a eq 'b+c'", "lines": [{"count": 1e23, "price": 5.0, "size": 2.0}]}
    call = reach.agent().call("refund_order", params)
    [sent] = target.writes
    assert sent.target == "/orders/7/refunds?q=a%20eq%20%27b%2Bc%27&key=two%20words"
    assert sent.body == b'{"lines":[{"count":%d,"price":5.0,"size":2}]}' % 10**23
    assert repr(call["params"]["order_id"]) == "7"


def test_advice_after_a_refused_token_is_true(reach, target):
    provider = Provider(target)
    provider.lifetime = None
    reach.apply(provider.probe())
    agent = reach.agent()
    agent.result("get_order", ORDER)
    provider.valid = None
    assert "Ask again" in agent.call("refund_order", REFUND)["error"]["message"]
    assert agent.call("refund_order", REFUND)["status"] == "succeeded"
    target.answer("POST", 401)
    said = [agent.call("refund_order", REFUND | {"amount": n})["error"]["message"] for n in (1, 2)]
    assert ["will not help" in message for message in said] == [False, True]


def test_a_person_s_calls_carry_their_slack_token_and_never_the_bot_s(reach, target):
    def tokens(kind):
        return {"access_token": f"xox-{kind}", "refresh_token": f"renew-{kind}", "token_type": kind}

    def issue(request):
        renewed = dict(parse_qsl(request.seen.body.decode())).get("refresh_token")
        request.reply(200, tokens(renewed.removeprefix("renew-")) if renewed else signed_in)

    def authorize(request):
        asked = {name: values[0] for name, values in request.seen.query.items()}
        request.reply(302, headers={"Location": f"{asked['redirect_uri']}?code=c&state={asked['state']}"})

    auth = {"authorization_endpoint": f"{target.url}/authorize", "scope": "chat:write"}
    auth["authorization_params"] = {"user_scope": "search:read"}
    probe = Provider(target).probe(auth, personal_credentials=True)
    applied = reach.attempt("apply", reach.write(probe))
    assert "asks for a bot's token" in applied.stdout + applied.stderr
    target.routes = {"POST /token": issue, "GET /authorize": authorize}
    agent, sam, page = reach.agent(), reach.person("sam"), "/admin/probes/credential/"
    signed_in = tokens("bot") | {"authed_user": {"id": "U1"}}
    assert "user_scope" in sam.post(page, probe="shop", connect="").text
    assert agent.call("get_order", ORDER)["error"]["code"] == "missing_credential"
    for signed_in in ({"authed_user": tokens("user")}, tokens("bot") | {"authed_user": tokens("user")}):  # noqa: B007
        assert "is connected" in sam.post(page, probe="shop", connect="").text
        agent.result("get_order", ORDER)
        assert target.received[-1].headers["Authorization"] == "Bearer xox-user"
    signed_in = tokens("user") | {"refresh_token": "renew-bot"}  # as a connection that holds the bot's
    sam.post(page, probe="shop", connect="")
    assert "connect their account again" in agent.call("get_order", ORDER)["error"]["message"]
    assert not any(request.headers["Authorization"] == "Bearer xox-bot" for request in target.received)


def test_a_secret_is_removed_in_base64_and_hex(reach, target):
    secret = b"t0ken?>~with+symbols"
    echoes = [base64.b64encode(lead + secret + b"!").decode() for lead in (b"", b"a", b"u:", b"x" * 50)]
    echoes += [base64.urlsafe_b64encode(secret).decode(), base64.encodebytes(b"x" * 50 + secret).decode()]
    reach.apply(shop(target, auth={"type": "bearer", "token": secret.decode()}))
    agent = reach.agent()
    for status in (200, 400):
        target.answer("GET", status, [*echoes, secret.hex()])
        call = agent.call("get_order", ORDER)
        given = call["result"] or call["error"]["details"]["body"]
        assert len(given) == 7 and all("***" in text for text in given)
    assert "details.body" not in call["error"]["message"]


def test_a_webhook_s_address_may_hold_a_password_and_a_bad_slack_token_is_explained(reach, target):
    target.routes["POST"] = lambda request: request.reply(400, {"you": request.headers["Authorization"]})
    shared = OPEN_TO_SUPPORT | {"type": "message", "actions": [{"name": "post", "operation": "send"}]}
    hook = {"webhook_url": target.url.replace("//", "//bot:p%40ss-w0rd@"), "secret": "whsec_" + "A" * 32}
    slack = {"token": "xoxb-123…", "api_url": target.url, "address": "C1"}
    errors = []
    for channel, keys in (("webhook", hook), ("slack", slack)):
        reach.apply({"id": "chat", "channel": channel} | shared | keys)
        agent = reach.agent()
        call = agent.call("post", {"text": channel})
        reach.person("fiona").review(call)
        errors.append(agent.wait(call)["error"])
    [sent] = target.writes
    assert sent.headers["Authorization"] == "Basic " + base64.b64encode(b"bot:p@ss-w0rd").decode()
    assert errors[0]["details"]["body"] == {"you": "Basic ***"} and "w0rd" not in str(reach.events())
    assert "must be entered again" in errors[1]["message"]


def test_one_record_is_one_however_its_id_is_spelt(reach, target):
    reach.apply(shop(target, get_order(), refund_order(snapshot=SNAPSHOT)))
    agent, ids = reach.agent(), ["7", "007", " ７", "ab", "AB", "70"]
    calls = [agent.call("refund_order", REFUND | {"order_id": text})["id"] for text in ids]
    rows = reach.sql("SELECT id, resource FROM gateway_call")
    stored = {str(uuid.UUID(str(call))): resource for call, resource in rows}
    records = [stored[call] for call in calls]
    assert [records.index(record) for record in records] == [0, 0, 0, 3, 3, 5]
