"""The approval page in a real browser: it never misleads the person who decides."""

import pytest
from playwright.sync_api import expect

from harness.browser import sign_in, submit_sign_in
from harness.programs import eventually
from harness.shop import REFUND, SNAPSHOT, get_order, keep_accounts, refund_order, shop

LARGE = REFUND | {"amount": 1200}
AMOUNT = "[name='param.amount']"


@pytest.fixture
def opened(reach, target, page):
    def open_as_fiona(params=LARGE, **settings):
        action = refund_order(snapshot=SNAPSHOT, editable=["amount"], **settings)
        reach.apply(shop(target, get_order(sensitive=["card"]), action))
        agent = reach.agent()
        call = agent.call("refund_order", params)
        sign_in(page, call["approval"]["url"], "fiona")
        return agent, call

    return open_as_fiona


def approve(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Approve").click()


def test_a_refused_edit_stays_in_the_form_and_the_button_names_what_will_run(reach, target, page, opened):
    reach.write_policy(
        {
            "id": "large",
            "actions": "refund_order",
            "when": "params.amount > 1000",
            "then": "approve",
            "quorum": 2,
        }
    )
    agent, call = opened()
    button = page.get_by_role("button", name="Approve")
    expect(button).to_have_text("Approve amount 1200")
    expect(page.locator("#consequence")).to_contain_text("more votes: 1")
    page.get_by_text("Edit before approving").click()
    page.fill("#comment", "First line\nsecond line")
    for typed, said in (
        ("1300", "can only be lowered"),
        ("1.000", "two amounts"),
        ("10,5", "Give a number"),
        ("", "lowered"),
    ):
        page.fill(AMOUNT, typed)
        for _ in range(2):
            approve(page)
            expect(page.locator("#edit [role=alert]")).to_contain_text(said)
            expect(page.locator(AMOUNT)).to_have_value(typed)
            expect(page.locator(AMOUNT)).to_be_focused()
            expect(button).not_to_contain_text("1200")
    assert (page.input_value("#comment"), agent.status(call)) == (
        "First line\nsecond line",
        "pending_approval",
    )
    for typed, read in (("１０００", 1000), ("¥999.5", 999.5), ("1,000", 1000)):
        page.fill(AMOUNT, typed)
        expect(button).to_have_text(f"Approve amount {read}")
    expect(page.locator("#consequence")).to_contain_text("No other vote is needed")
    approve(page)
    expect(page.locator("#status")).to_have_text("Succeeded")
    assert [write.json for write in target.writes] == [{"amount": 1000}]
    assert "First line\nsecond line" in page.content() and "U+000D" not in page.content()


def test_only_what_the_pressed_button_named_runs(reach, target, page, opened):
    opened(standing_approvals={"for": "8h", "calls": 5})
    button = page.get_by_role("button", name="Approve")
    page.get_by_text("Edit before approving").click()
    page.fill(AMOUNT, "100")
    page.get_by_text("Timeline and changes").click()
    page.go_back()
    expect(button).to_have_text(f"Approve amount {page.input_value(AMOUNT)}")

    page.reload()
    for unnoticed, named in (
        (f'document.querySelector("{AMOUNT}").value = "90"', "amount 90"),
        (
            'document.querySelector("[name=standing-given]").checked = true',
            "amount 90, and later calls like it",
        ),
    ):
        page.evaluate(unnoticed)
        approve(page)
        expect(page.get_by_text("Nothing was decided")).to_be_visible()
        expect(button).to_have_text(f"Approve {named}")
    assert target.writes == []
    approve(page)
    expect(page.locator("#status")).to_have_text("Succeeded")
    assert [write.json for write in target.writes] == [{"amount": 90}]
    assert "order_id = 7, amount = 90" in reach.person("fiona").read("/admin/gateway/standingapproval/")


def test_the_page_says_what_changed_through_an_edit_and_in_a_masked_field(reach, target, page, opened):
    order = keep_accounts(target)
    order["card"] = "6222001"
    agent, call = opened(quorum=2)
    order |= {"refunded": 450, "card": "6222999"}
    for amount in ("50", "40"):
        page.get_by_text("Edit before approving").click()
        page.fill(AMOUNT, amount)
        approve(page)
        expect(page.locator("#drift")).to_contain_text(
            "refunded 0 450 card *** *** (changed)", use_inner_text=True
        )
    assert "6222" not in page.locator(".reach").inner_text() and target.writes == []
    reach.person("frank").review(agent.get(f"/calls/{call['id']}"))
    assert (agent.wait(call)["status"], order["refunded"]) == ("succeeded", 490)


def test_the_page_follows_the_call_back_to_review_and_on_to_the_target_s_refusal(reach, target, page, opened):
    order = keep_accounts(target)
    opened()
    order["paid"] = 10
    approve(page)
    expect(page.locator("#drift")).to_contain_text("paid")
    target.answer("POST", 422, {"error": "More than was paid"})
    approve(page)
    expect(page.locator("#status")).to_have_text("Failed")
    expect(page.locator("#outcome")).to_contain_text("More than was paid")
    page.goto(f"{reach.url}/admin/approvals/approval/")
    expect(page.locator("#result_list .field-outcome").first).to_have_text("Failed")


def test_twins_are_flagged_and_an_old_preview_can_be_refreshed(reach, target, page, opened):
    keep_accounts(target)
    opened(REFUND)
    twin = reach.agent("sue").call("refund_order", REFUND)
    page.reload()
    expect(page.locator("#twins")).to_contain_text("Pending approval sue")
    reach.person("frank").review(twin)
    reach.agent("sue").wait(twin)
    page.reload()
    expect(page.locator("#preview")).to_contain_text("minutes ago")
    expect(page.locator("#preview")).to_contain_text("Another call has written here")
    page.get_by_text("Edit before approving").click()
    page.fill(AMOUNT, "60")
    page.fill("#comment", "Half")
    page.get_by_role("button", name="Refresh").click()
    expect(page.locator("#preview")).to_contain_text("refunded 100", use_inner_text=True)
    expect(page.get_by_role("button", name="Approve")).to_have_text("Approve amount 60")
    assert (page.input_value(AMOUNT), page.input_value("#comment")) == ("60", "Half")


def test_a_disabled_approver_s_vote_is_marked_and_counted_nowhere(reach, target, page, opened):
    leaver = reach.new_user("--group", "temps")
    agent, call = opened(quorum=2, approvers=["group:finance", "group:temps"])
    reach.person(leaver).review(call)
    reach.run("user", "disable", leaver)
    approve(page)
    expect(page.locator(".reach")).to_contain_text("1 / 2")
    expect(page.get_by_text("may no longer decide")).to_have_count(1)
    assert "1 of 2 votes" in reach.person("frank").read("/admin/")
    reach.person("admin").save(reach.page_of("user", leaver), is_active="on")
    assert (
        "0 of 2 votes" in reach.person("frank").read("/admin/") and agent.status(call) == "pending_approval"
    )


def test_every_way_of_losing_the_sign_in_leads_back_to_the_request(reach, target, page, opened):
    _, call = opened()
    url, other = call["approval"]["url"], page.context.new_page()
    page.context.clear_cookies(name="sessionid")
    other.goto(url)
    approve(page)
    submit_sign_in(page, "fiona")
    expect(page.get_by_text("Nothing was done")).to_be_visible()
    submit_sign_in(other, "fiona")  # its form is from before the first sign-in
    assert page.url == other.url == url

    other.context.clear_cookies(name="sessionid")
    sign_in(other, url, "otto")
    expect(other.get_by_text("You are signed in as otto")).to_be_visible()
    other.get_by_role("button", name="Sign in as someone else").click()
    submit_sign_in(other, "fiona")
    approve(page)  # drawn before that sign-in
    assert (page.url, other.url, target.writes) == (url, url, [])
    approve(page)
    eventually(lambda: target.writes)
