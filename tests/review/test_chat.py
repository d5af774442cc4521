"""Deciding in Slack and Feishu."""

import base64
import json

import pytest

from harness.chat import KEY, TOKEN, Feishu, Slack
from harness.clients import together
from harness.programs import eventually
from harness.shop import ORDER, REFUND, SNAPSHOT, get_order, keep_accounts, refund_order, shop
from harness.target import Target

pytestmark = pytest.mark.system


def with_chat(kind, reach):
    with Target() as vendor:
        yield (chat := kind(vendor, reach))
        chat.socket.close()


@pytest.fixture
def slack(reach):
    yield from with_chat(Slack, reach)


@pytest.fixture
def feishu(reach):
    yield from with_chat(Feishu, reach)


def asking(reach, target, channel, *actions, **settings):
    keep_accounts(target)
    actions = actions or [refund_order(snapshot=SNAPSHOT, editable=["amount"])]
    reach.apply(
        shop(target, get_order(), *actions, notify_via="chat", approve_in_chat=True, **settings), channel
    )
    return reach.agent()


def refunds(target):
    return [one.json["amount"] for one in target.received if one.method == "POST"]


def test_a_press_is_one_vote_on_the_card_that_was_sent(reach, target, slack):
    from slack_sdk.models.blocks import Block

    agent = asking(reach, target, slack.probe())
    call = agent.call("refund_order", REFUND | {"note": "<!channel>\namount: 1"})
    card, text = slack.card_for("UFIONA")
    assert all(
        part in text for part in ("bot, for sam", "amount: 100", "paid: 500", "needs approval", '"Approve"')
    )
    assert "mrkdwn" not in text and "\namount: 1\n" not in slack.cards[card][1][1]["text"]["text"]
    assert len([block.validate_json() for block in Block.parse_all(slack.cards[card][1])]) == 4

    assert (slack.press(card, secret="another-secret"), slack.press(card, age=400)) == (401, 401)
    elsewhere = {"type": "message", "channel_id": "C9", "message_ts": card}
    presses = [{"name": "open"}, {"container": elsewhere}, {"team": {"id": "T9"}}, {"user": "USTRANGER"}]
    assert [slack.press(card, **changes) for changes in presses] == [200] * 4
    assert (slack.was_told("forwarded"), slack.was_told("chat id")) == ("UFIONA", "USTRANGER")
    assert agent.status(call) == "pending_approval"

    on_grid = {"team": {"id": "T2"}, "enterprise": {"id": "E1"}}
    together(*[lambda: slack.press(card, **on_grid)] * 3)
    assert agent.wait(call)["status"] == "succeeded" and refunds(target) == [100]
    assert slack.was_told("already") == "UFIONA"
    assert '"Approve"' not in slack.card_for("UFIONA", "Succeeded")[1]
    [vote] = [event for event in reach.events_of(call) if event["kind"] == "call.reviewed"]
    assert (vote["actor"], vote["body"]["cast_from"]) == ("user:fiona", "slack")


def test_cards_follow_an_outage_and_an_edit(reach, target, slack):
    agent, slack.is_down = asking(reach, target, slack.probe(), quorum=2), True
    call = agent.call("refund_order", REFUND)
    eventually(
        lambda: any(
            event["kind"] == "notice.failed" and event["body"].get("error") for event in reach.events()
        )
    )
    slack.is_down = False
    old, _text = slack.card_for("UFIONA")
    reach.person("frank").review(call, params=REFUND | {"amount": 60})
    slack.press(old)
    assert slack.was_told("has changed") and '"Approve"' not in slack.card_for("UFIONA", "has changed")[1]
    new, _text = slack.card_for("UFIONA", "amount: 60", number=1)
    slack.press(new, "deny", reason="Too much.")
    assert "Too much." in agent.wait(call)["error"]["message"] and refunds(target) == []
    assert all(slack.card_for("UFIONA", "Rejected", number=number) for number in (0, 1))


@pytest.mark.parametrize(
    ("settings", "params", "address"),
    [
        ({"sensitive": ["note"]}, {"note": "hidden-note"}, None),
        ({"fresh_mfa": True}, {}, None),
        ({}, {"note": "long " * 700}, None),
        ({"snapshot": SNAPSHOT}, {}, "CGROUP"),
    ],
)
def test_what_a_card_cannot_show_offers_only_open(reach, target, slack, settings, params, address):
    agent = asking(
        reach, target, slack.probe(**{"address": address} if address else {}), refund_order(**settings)
    )
    call = agent.call("refund_order", REFUND | params)
    card, text = slack.card_for(address or "UFIONA", "Open it to decide")
    assert not any(part in text for part in ('"Approve"', "hidden-note", "paid"))
    slack.press(card)
    assert agent.status(call) == "pending_approval"


def test_a_group_decides_what_a_notice_would_show_it(reach, target, slack):
    agent = asking(reach, target, slack.probe(address="CGROUP"), refund_order())
    # An amount that no other test refunds, since a twin would need the page.
    call = agent.call("refund_order", REFUND | {"amount": 137.31}, reason="Only for approvers.")
    card, text = slack.card_for("CGROUP", '"Approve"')
    slack.press(card)
    assert "Only for" not in text and agent.wait(call)["status"] == "succeeded"


def test_a_plan_and_a_confirmation(reach, target, slack):
    agent = asking(reach, target, slack.probe(), refund_order(), get_order(name="held", auth_level=2))
    steps = [
        {"id": f"s{amount}", "action": "refund_order", "params": REFUND | {"amount": amount}}
        for amount in (1, 2)
    ]
    agent.plan(*steps)
    slack.press(slack.card_for("UFIONA", "amount: 2")[0])
    assert slack.card_for("UFIONA", "Succeeded") and refunds(target) == [1, 2]
    name = reach.new_user("--group", "support", "--address", "slack=UOWN")
    call = (own := reach.agent(name)).call("held", ORDER)
    slack.press(slack.card_for("UOWN")[0], user="UOWN")
    assert own.wait(call)["status"] == "succeeded"

    admin, page = reach.person("admin"), reach.page_of("user", name)
    assert "belongs to one person" in admin.submit(page, addresses='{"slack": "UFIONA"}').text
    admin.save(page, addresses='{"slack": "UNEW"}')
    assert slack.was_told("id in Agent-Reach was changed") == "UOWN"


def test_slacks_socket(reach, target, slack):
    agent = asking(reach, target, slack.probe(signing_secret=None, app_token="xapp-t0ken"))
    call, connection = agent.call("refund_order", REFUND), slack.socket.connections.get(timeout=90)
    card, _text = slack.card_for("UFIONA")
    assert slack.press(card) == 401
    connection.send(json.dumps({"type": "interactive", "envelope_id": "e1", "payload": slack.payload(card)}))
    assert json.loads(connection.recv(30))["envelope_id"] == "e1"
    assert slack.card_for("UFIONA", "Succeeded") and agent.status(call) == "succeeded"
    assert "socket.requested" in [event["kind"] for event in reach.events()]


def test_a_press_is_answered_while_its_vote_is_held_up(reach, target, feishu):
    agent = asking(reach, target, feishu.probe(verification_token=TOKEN, encrypt_key=KEY))
    call, (card, _text) = agent.call("refund_order", REFUND), feishu.card_for("ou_fiona")
    with reach.connect() as database:
        database.execute("UPDATE audit_head SET seq = seq")  # nothing can be recorded meanwhile
        answers = together(*[lambda: feishu.post(feishu.payload(card)).json()["toast"]["type"]] * 2)
    assert answers == ["info"] * 2 and agent.wait(call)["status"] == "succeeded" and refunds(target) == [100]
    assert feishu.was_told("already") == "ou_fiona"


def test_feishu_by_callback_and_by_socket(reach, target, feishu):
    import lark_oapi as lark
    from lark_oapi.ws.pb.pbbp2_pb2 import Frame

    agent = asking(reach, target, feishu.probe(verification_token=TOKEN, encrypt_key=KEY))
    challenge = {"type": "url_verification", "challenge": "c", "token": TOKEN}
    assert (feishu.post(challenge).json(), feishu.post(challenge | {"token": "x"}).status_code) == (
        {"challenge": "c"},
        401,
    )
    call, (card, _text) = agent.call("refund_order", REFUND), feishu.card_for("ou_fiona")
    denial = feishu.payload(card, "deny", reason="不行")

    # The vendor's own code reads the same request as a press.
    read, request = [], lark.RawRequest()
    request.uri, (request.body, request.headers) = "/", feishu.sealed(denial)
    lark.EventDispatcherHandler.builder(KEY, TOKEN).register_p2_card_action_trigger(read.append).build().do(
        request
    )
    assert read[0].event.action.form_value == {"reason": "不行"}

    assert [
        feishu.post(denial, key="another").status_code,
        feishu.post(feishu.payload(card, age=400)).status_code,
    ] == [401, 401]

    def toast(payload):
        return feishu.post(payload).json()["toast"]["type"]

    # On a busy machine, any press may get the "info" that it is still being counted.
    assert toast(feishu.payload(card, tenant="other")) != "success"
    assert toast(denial) != "error" and "不行" in agent.wait(call)["error"]["message"]
    assert toast(denial) != "success"
    assert feishu.card_for("ou_fiona", "Rejected")

    reach.apply(shop(target, notify_via="by-socket", approve_in_chat=True), feishu.probe(id="by-socket"))
    call, connection = (
        agent.call("refund_order", REFUND | {"amount": 5}),
        feishu.socket.connections.get(timeout=150),
    )
    press = json.dumps(feishu.payload(feishu.card_for("ou_fiona", number=1)[0])).encode()
    frame = Frame(SeqID=1, LogID=1, service=2, method=1, payload=press)
    for key, value in {"type": "event", "message_id": "m", "trace_id": "t", "sum": "1", "seq": "0"}.items():
        frame.headers.add(key=key, value=value)
    connection.send(frame.SerializeToString())
    while (reply := Frame.FromString(connection.recv(30))).method != 1:
        pass  # a ping
    assert json.loads(base64.b64decode(json.loads(reply.payload)["data"]))["toast"]["type"] != "error"
    assert agent.wait(call)["status"] == "succeeded"
