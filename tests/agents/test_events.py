import base64
import hmac
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach import ReachError, verify_event
from harness.programs import eventually
from harness.shop import ORDER, REFUND, direct_write, get_order, refund_order, shop
from harness.target import Target
from reach_platform.gateway.models import Delivery

KEY = b"0123456789abcdef0123456789abcdef"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


@pytest.fixture
def receiver():
    with Target() as server:
        yield server


def events_to(receiver):
    return {"url": f"{receiver.url}/hook", "secret": SECRET}


@pytest.mark.parametrize(
    ("ending", "status"), [("approve", "succeeded"), ("deny", "rejected"), ("cancel", "cancelled")]
)
def test_a_call_that_waited_is_posted_when_it_ends(reach, target, receiver, ending, status):
    reach.apply(shop(target, get_order(slow=True), refund_order()), events=events_to(receiver))
    agent = reach.agent()
    assert agent.call("get_order", ORDER).http == 200
    call = agent.call("refund_order", REFUND)
    assert agent.call("refund_order", REFUND)["id"] == call["id"]
    if ending == "cancel":
        agent.post(f"/calls/{call['id']}/cancel", {})
    else:
        reach.person("fiona").review(call, ending)
    eventually(lambda: "event.delivered" in [event["kind"] for event in reach.events_of(call)])
    [posted] = receiver.received
    assert posted.json == {"type": "call.ended", "data": agent.wait(call)}
    signed = f"{posted.headers['webhook-id']}.{posted.headers['webhook-timestamp']}.".encode() + posted.body
    assert (
        posted.headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    )
    assert verify_event(posted.body, posted.headers, SECRET).call.status == status
    with pytest.raises(ReachError, match="bad_signature"):
        verify_event(posted.body + b" ", posted.headers, SECRET)


def test_an_event_is_retried_and_can_be_sent_again(reach, target, receiver):
    reach.apply(shop(target), events=events_to(receiver))
    receiver.routes["POST"] = lambda request: request.reply(500 if len(receiver.received) == 1 else 204)
    call = reach.agent().call("refund_order", REFUND)
    reach.person("fiona").review(call)
    page, admin = reach.page_of("agent", "bot"), reach.person("admin")
    eventually(lambda: "HTTP 204" in admin.read(page))
    [event_id] = {posted.headers["webhook-id"] for posted in receiver.received}
    resend = f"/admin/gateway/delivery/{event_id}/do/resend/"
    assert reach.person("audrey").post(resend).status_code == 403
    admin.post(resend)
    eventually(lambda: len(receiver.received) == 3)
    assert "Delivered" in admin.read("/admin/gateway/delivery/")
    assert len(target.writes) == 1


def test_an_agent_that_joins_an_undo_is_told_when_it_ends(reach, target, receiver):
    undo = {"action": "refund_order", "params": {"order_id": "params.order_id", "amount": "params.amount"}}
    reach.apply(
        shop(target, direct_write(name="charge", undo=undo), refund_order()), events=events_to(receiver)
    )
    agent = reach.agent()
    call = agent.call("charge", REFUND)
    reach.person("admin").post(f"/admin/gateway/call/{call['id']}/do/undo/", reason="wrong")
    joined = agent.post(f"/calls/{call['id']}/undo", {})
    reach.person("fiona").review(joined)
    assert eventually(lambda: receiver.received)[0].json["data"]["id"] == joined["id"]


def test_a_receiver_that_hangs_delays_no_call(reach, target, receiver):
    reach.apply(shop(target), events=events_to(receiver))
    receiver.hang("POST")
    agent = reach.agent()
    for amount in range(1, 8):
        reach.person("fiona").review(call := agent.call("refund_order", REFUND | {"amount": amount}))
        assert agent.wait(call)["status"] == "succeeded"
    assert 1 <= len(eventually(lambda: receiver.received)) < 7


def test_the_secret_is_checked_kept_and_never_shown(reach, target, receiver):
    for events, fault in [
        ({"url": receiver.url}, "needs a `secret`"),
        ({"url": receiver.url, "secret": "tiger"}, "whsec_"),
    ]:
        refused = reach.attempt("apply", reach.write(shop(target), name="bad.yaml", events=events))
        assert fault in refused.stderr and "tiger" not in refused.stderr
    reach.apply(shop(target), events=events_to(receiver))
    page, admin = reach.page_of("agent", "bot"), reach.person("admin")
    admin.save(page, events__url=f"{receiver.url}/moved")
    shown = [admin.read(page.replace("change", part)) for part in ("change", "yaml", "history")]
    assert SECRET[6:] not in "".join(shown) + str(reach.events()) + str(
        reach.sql("SELECT * FROM accounts_agent")
    )
    reach.person("fiona").review(reach.agent().call("refund_order", REFUND), "deny")
    [posted] = eventually(lambda: receiver.received)
    assert (posted.path, verify_event(posted.body, posted.headers, SECRET).type) == ("/moved", "call.ended")


@pytest.mark.parametrize(("status", "headers"), [(410, {}), (429, {"Retry-After": "3000"})])
def test_a_receiver_that_is_gone_or_busy_is_left_alone(reach, target, receiver, status, headers):
    receiver.answer("POST", status, headers=headers)
    reach.apply(shop(target), events=events_to(receiver))
    reach.person("fiona").review(call := reach.agent().call("refund_order", REFUND), "deny")
    delivery = eventually(lambda: Delivery.objects.filter(call=call["id"], answer=f"HTTP {status}").first())
    assert delivery.status == ("failed" if status == 410 else "pending")
    assert status == 410 or (delivery.due_at - delivery.call.created_at).total_seconds() >= 3000


def test_work_that_ends_within_its_answer_leaves_no_event(reach, target, receiver):
    reach.apply(shop(target, get_order(slow=True), direct_write()), events=events_to(receiver))
    agent = reach.agent()
    steps = [{"id": "refund", "action": "refund_order", "params": REFUND}]
    answers = [agent.call("get_order", ORDER), agent.post("/plans", {"steps": steps})]
    assert [answer["status"] for answer in answers] == ["succeeded"] * 2
    assert not Delivery.objects.filter(agent__slug="bot").exists() and not receiver.received


def test_an_event_survives_a_crash_before_the_answer(installation, target, receiver):
    installation.add_user("sam", "--group", "support")
    installation.apply(shop(target, get_order(slow=True, timeout="2s")), events=events_to(receiver))
    agent, server = installation.agent(), installation.serve()
    target.hang("GET /orders/7")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(agent.call, "get_order", ORDER)
        eventually(lambda: any(seen.path == "/orders/7" for seen in target.received))
        server.kill()
        assert asking.exception()
    installation.sql("UPDATE gateway_delivery SET due_at = created_at")
    installation.serve()
    assert eventually(lambda: receiver.received)[0].json["data"]["action"] == "get_order"
