"""The main job, as its people do it: in a real browser, against the running server."""

import re

from playwright.sync_api import expect

from harness.browser import sign_in
from harness.shop import ORDER, REFUND, SNAPSHOT, TOKEN, get_order, keep_accounts, refund_order, shop


def menu(page):
    expect(page.locator("#nav-sidebar-apps")).to_be_visible()
    return " ".join(page.locator("#nav-sidebar-apps").inner_text().split())


def ask_and_open(reach, target, page):
    keep_accounts(target)
    reach.apply(shop(target, get_order(), refund_order(snapshot=SNAPSHOT, editable=["amount"])))
    agent = reach.agent()
    assert agent.result("get_order", ORDER) == {"id": "7", "paid": 500, "refunded": 0}
    call = agent.call("refund_order", REFUND, reason="It arrived dented.")
    assert (call.http, call["status"], target.writes) == (202, "pending_approval", [])

    sign_in(page, f"{reach.url}/admin/", "fiona")
    page.get_by_role("link", name="refund_order").click()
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


def test_from_a_link_on_a_phone_it_is_sign_in_and_one_click(reach, target, page):
    reach.apply(shop(target))
    agent, fetched = reach.agent(), []
    call = agent.call("refund_order", REFUND)
    page.set_viewport_size({"width": 375, "height": 667})
    page.on("request", lambda request: fetched.append(request.url))
    sign_in(page, call["approval"]["url"], "fiona")
    expect(page.locator("#preview")).to_contain_text("There is no preview")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_role("button", name="Approve").click()
    assert agent.wait(call)["status"] == "succeeded"
    assert all(address.startswith(reach.url) for address in fetched)


def test_an_approver_lowers_the_amount_by_keyboard(reach, target, page):
    agent, call = ask_and_open(reach, target, page)
    page.locator("#edit summary").focus()
    for key in ("Enter", "Tab", "ControlOrMeta+a", "4", "0", "Enter", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#named")).to_contain_text("40")
    assert agent.status(call) == "pending_approval"
    page.keyboard.press("Enter")
    assert agent.wait(call)["result"] == {"refunded": 40}


def test_a_requester_confirms_their_own_call_and_sees_no_configuration(reach, target, page):
    reach.apply(shop(target, refund_order(risk=[], auth_level=2)))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND)
    sign_in(page, f"{reach.url}/admin/", "sam")
    assert "Memory" in menu(page) and not any(word in menu(page) for word in ("Probes", "Users", "Audit"))
    page.get_by_role("link", name="refund_order").first.click()
    page.get_by_role("button", name="Confirm").click()
    assert agent.wait(call)["status"] == "succeeded"


def test_an_auditor_reads_everything_and_is_offered_no_change(reach, target, page):
    reach.apply(shop(target))
    sign_in(page, f"{reach.url}/admin/audit/event/", "audrey")
    page.get_by_role("button", name="Verify the chain").click()
    expect(page.get_by_text("The chain is whole")).to_be_visible()
    page.goto(reach.url + reach.page_of("probe", "shop"))
    expect(page.get_by_role("button", name=re.compile("Save|Revoke|Stop"))).to_have_count(0)
    assert target.url in page.content() and TOKEN not in page.content()


def test_an_admin_connects_tests_and_revokes_a_system(reach, target, page):
    sign_in(page, f"{reach.url}/admin/probes/probe/add/?type=http", "admin")
    page.fill("[name=id]", "crm")
    page.fill("[name=base_url]", "nonsense")
    page.click("[name=_continue]")
    expect(page.locator(".field-base_url")).to_contain_text("expected a URL")
    page.fill("[name=base_url]", target.url)
    page.click("[name=_continue]")
    expect(page.locator("#warnings")).to_contain_text("No agent lists this probe")
    page.get_by_role("button", name="Test").click()
    expect(page.get_by_text("The target answers.")).to_be_visible()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("The probe is revoked.")).to_be_visible()
