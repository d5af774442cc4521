"""The main job, as its people do it: in a real browser, against the running server."""

from playwright.sync_api import expect

from harness.clients import PASSWORD
from harness.shop import ORDER, REFUND, SNAPSHOT, get_order, keep_accounts, refund_order, shop


def ask_and_open(reach, target, page):
    keep_accounts(target)
    reach.apply(shop(target, get_order(), refund_order(snapshot=SNAPSHOT)))
    agent = reach.agent()
    assert agent.result("get_order", ORDER) == {"id": "7", "paid": 500, "refunded": 0}
    call = agent.call("refund_order", REFUND, reason="It arrived dented.")
    assert (call.http, call["status"], target.writes) == (202, "pending_approval", [])

    page.goto(f"{reach.url}/admin/")
    page.fill("[name=username]", "fiona")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="refund_order for sam").click()
    expect(page.locator(".params")).to_contain_text("Amount in CNY amount 100", use_inner_text=True)
    expect(page.get_by_text("It arrived dented.")).to_be_visible()
    return agent, call


def test_an_approved_refund_runs_once_and_leaves_its_proof(reach, target, page):
    agent, call = ask_and_open(reach, target, page)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("You approved this.")).to_be_visible()

    done = agent.wait(call)
    assert (done["status"], done["result"]) == ("succeeded", {"refunded": 100})
    assert [(write.path, write.json) for write in target.writes] == [("/orders/7/refunds", {"amount": 100})]

    page.get_by_role("link", name="Timeline and changes").click()
    expect(page.locator("#snapshot td")).to_have_text(["refunded", "0", "100"])
    expect(page.locator("#timeline")).to_contain_text("user:fiona")

    story = reach.run("trace", "--request-id", call["id"][:8])
    told = [
        "waiting for approval",
        "It arrived dented.",
        "user:fiona",
        "changed refunded: 0 → 100",
        "Succeeded",
    ]
    assert sorted(told, key=story.index) == told
    assert "OK" in reach.run("audit", "verify")


def test_a_denied_refund_never_runs_and_the_agent_hears_why(reach, target, page):
    agent, call = ask_and_open(reach, target, page)
    page.fill("[name=comment]", "Send a new one instead.")
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_text("You denied this.")).to_be_visible()

    done = agent.wait(call)
    assert (done["status"], target.writes) == ("rejected", [])
    assert "Send a new one instead." in done["error"]["message"]
    assert "Rejected" in reach.run("trace", "--request-id", call["trace_id"])
