"""Message probes and notifications."""

import email
import email.policy
from collections import Counter

import pytest
from aiosmtpd.controller import Controller

from harness.programs import eventually, free_port
from harness.shop import OPEN_TO_SUPPORT, REFUND, direct_write, refund_order, shop
from harness.target import Target
from harness.vendors import HOOK, PATHS, SECRET, Vendors

pytestmark = pytest.mark.system

DIRECT = {"feishu_app": "ou_fiona", "dingtalk_app": "d-fiona", "slack_app": "UFIONA"}
HOSTILE = '<at user_id="all"></at> <!channel> <@U1> @all [pay here](http://127.0.0.1:9) \u202e \0'
ASKING = ["send", "send_approval", "revoke_approval"]


@pytest.fixture
def vendors():
    with Target() as server:
        yield Vendors(server)


def send(reach, agent, text):
    call = agent.call("chat_send", {"to": "fiona", "text": text})
    if call.http == 202:
        reach.person("frank").review(call)
    return agent.wait(call)


@pytest.mark.parametrize(
    "name", [*DIRECT, "feishu_bot", "dingtalk_bot", "wecom_bot", "slack_bot", "webhook_bot"]
)
def test_each_channel_delivers_inert_text_and_notices_a_refusal(reach, vendors, name):
    reach.apply(vendors.probe(name))
    agent = reach.agent()
    tool = agent.tools()["chat_send"]
    assert (tool["auth_level"], tool["risk"]) == ((1, []) if name in DIRECT else (3, ["external"]))
    assert ("Status: ok" in reach.run("test", "chat"), vendors.sent) == (True, [])
    assert [send(reach, agent, text)["status"] for text in ("你好", HOSTILE)] == ["succeeded"] * 2
    (to, greeting), (_, hostile) = vendors.sent
    assert (to, "你好" in greeting, "for sam" in greeting) == (DIRECT.get(name), True, True)
    if name != "webhook_bot":
        assert not set(hostile) & set("<\u202e\0" if "slack" in name else "<@[\u202e\0")

    vendors.refusing = True
    refused = send(reach, agent, "again")
    assert refused["status"] == "failed"
    assert not [
        secret for secret in (HOOK, SECRET, "app-t0ken") if secret in refused.text + str(reach.events())
    ]
    assert agent.call("chat_send", {"to": "fiona", "text": "长" * 6000}).refusal == (422, "invalid_params")


def test_email_goes_through_a_real_server_without_header_injection(reach):
    received = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(envelope)
            return "250 OK"

    server = Controller(Inbox(), hostname="127.0.0.1", port=free_port(), server_hostname="mail")
    server.start()
    smtp = {"smtp_host": "127.0.0.1", "smtp_port": server.port, "sender": "Reach <reach@example.com>"}
    entry = {
        "id": "chat",
        "type": "message",
        "channel": "email",
        "recipients": "group:finance",
        **smtp,
        **OPEN_TO_SUPPORT,
    }
    try:
        reach.apply(entry)
        assert "STARTTLS" in send(reach, reach.agent(), "in the clear")["error"]["message"]
        reach.apply(entry | {"smtp_security": "none"})
        assert (
            send(reach, reach.agent(), "=?utf-8?q?x=0D=0ABcc:_y?= 你好\r\nBcc: spy@example.com\n.\n")[
                "status"
            ]
            == "succeeded"
        )
    finally:
        server.stop()
    [envelope] = received
    mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, mail["Bcc"], mail.get_content_type()) == (
        ["fiona@example.com"],
        None,
        "text/plain",
    )
    assert "你好" in mail["Subject"] and "Bcc: spy" in mail.get_content()


def test_people_are_found_by_name_and_never_by_address(reach, vendors):
    twins = [
        reach.new_user("--group", "twins", "--name", "张三", "--email", f"z{n}@example.com") for n in (1, 2)
    ]
    reach.apply(vendors.probe("feishu_app", recipients=["group:finance", "group:twins"]))
    agent = reach.agent()

    def to(name):
        return agent.call("chat_send", {"to": name, "text": "hello"})

    asked = to("张三")
    assert (asked.refusal, sorted(asked["error"]["details"]["candidates"])) == (
        (422, "needs_clarification"),
        sorted(twins),
    )
    assert {to(name).http for name in ("nobody", "sam", "frank", "ou_fiona", "fiona@example.com", " ")} == {
        403
    }
    assert [to(name)["result"]["to"] for name in (twins[1], "fiona  FIELD")] == [twins[1], "fiona"]
    assert [address for address, _ in vendors.sent] == ["z2@example.com", "ou_fiona"]


@pytest.mark.parametrize(("name", "accepted"), [("dingtalk_app", 200), ("wecom_bot", 202)])
def test_of_twenty_sends_five_go_out_and_duplicates_collapse(reach, vendors, name, accepted):
    reach.apply(vendors.probe(name))
    agent = reach.agent()
    twins = [agent.call("chat_send", {"to": "fiona", "text": "0"}, key=key) for key in ("a", "b")]
    assert twins[0]["id"] == twins[1]["id"]
    statuses = Counter(agent.call("chat_send", {"to": "fiona", "text": str(n)}).http for n in range(20))
    assert (statuses, len(vendors.sent)) == ({accepted: 5, 429: 15}, 5 if accepted == 200 else 0)
    assert reach.agent("sue").call("chat_send", {"to": "fiona", "text": "hello"}).http == 429


def test_the_vendor_s_own_rate_is_respected(reach, vendors):
    roomy = {"recipient_rate_limit": "99/s", "sender_rate_limit": "99/s"}
    reach.apply(vendors.probe("dingtalk_bot", actions=[{"name": "send", "auto_when": "true"}], **roomy))
    agent = reach.agent()
    assert [agent.call("chat_send", {"text": str(n)}).http for n in range(21)] == [200] * 20 + [429]


@pytest.mark.parametrize("name", DIRECT)
def test_a_question_is_a_real_approval_and_can_be_withdrawn(reach, vendors, name):
    reach.apply(vendors.probe(name, actions=ASKING))
    agent, fiona = reach.agent(), reach.person("fiona")
    answered, withdrawn = (
        agent.call("chat_send_approval", {"to": "fiona", "text": text}) for text in ("Ship it?", "Or?")
    )
    link = answered["result"]["approval"]["url"]
    assert link in vendors.sent[0][1] and "Ship it?" in fiona.read(link)
    assert [
        reach.person(who).review(answered, "deny", comment="Not yet.").http for who in ("frank", "fiona")
    ] == [403, 200]
    outcome = agent.wait(answered)["result"]["approval"]
    assert (outcome["status"], outcome["by"], outcome["comment"]) == ("rejected", "fiona", "Not yet.")

    revoke = {"approval_id": withdrawn["approval"]["id"]}
    assert reach.agent("sue").call("chat_revoke_approval", revoke).http == 403
    assert agent.result("chat_revoke_approval", revoke) == {"withdrawn": True, "recalled": True}
    assert (len(vendors.recalled), fiona.review(withdrawn).http) == (1, 409)


def test_approvers_hear_once_and_the_requester_hears_the_outcome(reach, target, vendors):
    notifier = vendors.probe("feishu_app", exposure="closed", allow=[], recipients=[])
    reach.apply(shop(target, refund_order(sensitive=["note"]), notify_via="chat"), notifier)
    agent = reach.agent()
    [call, *_] = [agent.call("refund_order", REFUND | {"note": "4111-1111"}) for _ in range(4)]
    [(to, text)] = eventually(lambda: vendors.sent)
    assert (to, "amount: 100" in text, "4111" in text) == ("ou_fiona", True, False)
    reach.person("fiona").read(text.splitlines()[-1])
    assert agent.status(call) == "pending_approval"

    reach.person("fiona").review(call)
    eventually(lambda: len(vendors.sent) == 2)
    assert (vendors.sent[1][0], vendors.sent[1][1].startswith("Succeeded")) == ("sam@example.com", True)
    assert "they have no feishu address" in reach.run("trace", "--request-id", call["id"])  # frank


def test_a_failing_channel_is_retried_blocks_nothing_and_reminds_once(reach, target, vendors):
    vendors.refusing = True
    reach.apply(shop(target, notify_via="chat"), vendors.probe("webhook_bot"))
    call = reach.agent().call("refund_order", REFUND)
    eventually(lambda: "notice.failed" in [event["kind"] for event in reach.events_of(call)])
    vendors.refusing = False
    reach.sql("UPDATE gateway_notice SET due_at = '2000-01-01 00:00:00'")
    eventually(lambda: len(vendors.sent) == 2)
    assert sorted(text.split()[0] for _, text in vendors.sent) == ["Approval", "Reminder,"]
    assert len({request.headers["webhook-id"] for request in vendors.target.received}) == 2


def test_alerts_reach_admins(reach, target, vendors):
    target.answer("POST", 504)
    reach.apply(shop(target, direct_write(), notify_via="chat"), vendors.probe("feishu_app"))
    reach.agent().call("refund_order", REFUND)
    [(to, text)] = eventually(lambda: vendors.sent)
    assert (to, "Nobody knows" in text) == ("admin@example.com", True)
    assert (
        "no message probe"
        in reach.attempt("apply", reach.write(shop(target, notify_via="x"), name="a.yaml")).stderr
    )


@pytest.mark.parametrize(
    ("name", "route", "status", "refusal"),
    [
        ("feishu_app", "/open-apis/im/v1/messages", 400, {"code": 99991663, "error": {"log_id": "2026"}}),
        (
            "dingtalk_app",
            f"{PATHS}/asyncsend_v2",
            200,
            {"errcode": 88, "sub_code": "40014", "errmsg": "ding talk error"},
        ),
    ],
)
def test_a_refused_token_is_renewed(reach, vendors, name, route, status, refusal):
    reach.apply(vendors.probe(name))
    vendors.target.answer(f"POST {route}", status, refusal)
    assert "token has expired" in send(reach, reach.agent(), "one")["error"]["message"]
    del vendors.target.routes[f"POST {route}"]
    assert send(reach, reach.agent(), "two")["status"] == "succeeded"
    assert sum(r.path.endswith(("/internal", "/accessToken")) for r in vendors.target.received) == 2


@pytest.mark.parametrize(
    ("status", "code", "said"), [(400, 230020, "too many"), (500, 1, "may have taken effect")]
)
def test_feishu_s_throttling_and_server_errors(reach, vendors, status, code, said):
    reach.apply(vendors.probe("feishu_app"))
    vendors.target.answer("POST /open-apis/im/v1/messages", status, {"code": code, "error": {"log_id": "1"}})
    assert said in send(reach, reach.agent(), "one")["error"]["message"]


def test_dingtalk_s_report_is_read_only_once_sending_has_finished(reach, vendors):
    statuses, routes = [2, 1, 0], vendors.target.routes
    routes[f"POST {PATHS}/getsendprogress"] = lambda r: r.reply(
        200, {"errcode": 0, "progress": {"status": statuses.pop() if statuses else 1}}
    )
    routes[f"POST {PATHS}/getsendresult"] = lambda r: r.reply(
        200, {"errcode": 0, "send_result": {"failed_user_id_list": [] if statuses else ["d-fiona"]}}
    )
    reach.apply(vendors.probe("dingtalk_app", timeout="3s"))
    assert "did not deliver" in send(reach, reach.agent(), "one")["error"]["message"]
    assert send(reach, reach.agent(), "never finishes")["result"]["delivery"] == "unconfirmed"
