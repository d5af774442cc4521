"""Reviewing many requests: the inbox, deciding one after another, and the report."""

import re

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from approvals.models import Approval
from harness.browser import sign_in
from harness.clients import http
from harness.programs import eventually
from harness.shared import call_page
from harness.shop import REFUND, SNAPSHOT, get_order, refund_order, shop
from reach_platform.accounts.models import User

INBOX = "/admin/approvals/approval/inbox/"


@pytest.fixture
def ask(reach, target):
    refund = refund_order(
        summary="Refund {amount} on order {order_id}",
        editable=["amount"],
        standing_approvals={"for": "8h", "calls": 5},
    )
    reach.apply(
        shop(
            target,
            get_order(),
            refund,
            refund_order(name="tip", risk=["external"], sensitive=["note"], snapshot=SNAPSHOT),
        )
    )
    agent = reach.agent()

    def ask(*amounts, action="refund_order", **params):
        return [agent.call(action, REFUND | {"amount": amount} | params) for amount in amounts]

    ask.agent = agent
    return ask


@pytest.fixture(params=["en", "zh-hans"])
def inbox(request, reach, page):
    def open_as_fiona():
        page.context.add_cookies([{"name": "django_language", "value": request.param, "url": reach.url}])
        sign_in(page, reach.url + INBOX, "fiona")
        expect(page.locator("#inbox h2")).to_contain_text(
            "Waiting for you" if request.param == "en" else "等"
        )

    return open_as_fiona


def listed(person, query=""):
    return re.findall(r'class="what value"[^>]*>([^<]+)', person.read(INBOX + query))


def test_rows_say_what_will_happen_and_can_be_narrowed(reach, ask):
    _, cancelled, overdue = ask(11, 22, 33)
    ask(44, action="tip", note="private words")
    ask.agent.post(f"/calls/{cancelled['id']}/cancel", {})
    Approval.objects.filter(pk=overdue["approval"]["id"]).update(expires_at=timezone.now())
    fiona, refund, tip = (
        reach.person("fiona"),
        "Refund 11 on order 7",
        "tip (order_id: 7, amount: 44, note: ***)",
    )
    assert listed(fiona) == [refund, tip]
    assert [listed(fiona, query) for query in ("?q=11+sam", "?action=tip", "?risk=funds", "?q=private")] == [
        [refund],
        [tip],
        [refund],
        [],
    ]


def test_a_requester_is_warned_only_of_twins_that_they_may_see(reach, target):
    reach.apply(shop(target, refund_order(auth_level=2), refund_order(name="tip")))
    same = REFUND | {"order_id": "twin"}
    for action in ("refund_order", "tip"):
        reach.agent("sue").call(action, same)
        reach.agent().call(action, same | {"order_id": "TWIN"})
    assert ["asked twice" in reach.person(name).read(INBOX) for name in ("sam", "fiona")] == [False, True]
    reach.agent().call("refund_order", same)
    assert reach.person("sam").read(INBOX).count("asked twice") == 2


def test_several_at_once_are_reported_and_logged_as_they_were_decided(reach, ask):
    fiona, [listed_only, opened] = reach.person("fiona"), ask(1, 2, action="tip")
    chosen = [f"{listed_only['approval']['id']}:{listed_only['approval']['digest']}"]
    for _ in range(2):
        page = fiona.post(INBOX, decision="approve", chosen=chosen).text
        assert "You approved 1." in page and "Left out" not in page
    assert "Left out" in fiona.post(INBOX, decision="deny", chosen=chosen).text
    fiona.post(
        f"{opened['approval']['url']}../do/review/", decision="approve", digest=opened["approval"]["digest"]
    )
    votes = [event["body"] for event in reach.events() if event["kind"] == "call.reviewed"]
    assert [(vote["cast_from"], vote["preview"]) for vote in votes] == [
        ("list", "not shown"),
        ("page", "shown"),
    ]


def test_the_inbox_takes_a_fixed_number_of_queries(reach, ask):
    client, counts = Client(headers={"Host": "127.0.0.1"}), []
    client.force_login(User.objects.get(username="fiona"))
    for amounts in ([1], range(2, 12)):
        ask(*amounts)
        ask(*amounts, action="tip")
        with CaptureQueriesContext(connection) as queries:
            assert client.get(INBOX).status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_several_at_once_on_a_phone_leave_out_one_that_changed(reach, ask, page, inbox, target):
    calls = ask(1, 2, 3, 4)
    page.set_viewport_size({"width": 375, "height": 700})
    inbox()
    expect(page.locator("button[value=approve]")).to_be_disabled()
    page.check("[data-selects]")
    expect(page.locator("button[value=approve]")).to_contain_text("4")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    Approval.objects.filter(pk=calls[1]["approval"]["id"]).update(digest="0" * 64)
    page.evaluate("addEventListener('submit', (event) => event.preventDefault(), {once: true})")
    page.click("button[value=approve]")
    expect(page.locator("#inbox[aria-busy=true] .busy")).to_be_visible()
    page.evaluate("dispatchEvent(new Event('pageshow'))")
    page.click("button[value=approve]")
    expect(page.locator("#inbox .what")).to_have_text(["Refund 2 on order 7"])
    expect(page.get_by_text(re.compile("(Left out: |未处理：)Refund 2 on order 7"))).to_be_visible()
    eventually(lambda: sorted(write.json["amount"] for write in target.writes) == [1, 3, 4])


def test_one_after_another_by_keyboard(ask, page, inbox):
    calls = ask(1, 2, 3, 4)
    inbox()

    def press(key, arriving):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator(".reach h2").first).to_contain_text(arriving)

    for key in "jjk":
        page.keyboard.press(key)
    press("Enter", "Refund 1 ")
    page.focus("#comment")
    page.keyboard.press("Shift+A")  # typing decides nothing
    page.evaluate("document.activeElement.blur()")
    press("Shift+A", "Refund 2 ")
    press("j", "Refund 3 ")
    press("Shift+D", "Refund 4 ")
    press("Shift+A", "Refund 2 ")
    assert [ask.agent.wait(call)["status"] for call in (calls[0], *calls[2:])] == [
        "succeeded",
        "rejected",
        "succeeded",
    ]


def test_a_standing_approval_and_a_stand_in_from_their_pages(reach, ask, page, inbox):
    ask(40)
    inbox()
    page.click("#inbox .what")
    page.click("#standing summary")
    page.check("[name='standing-free.order_id']")
    page.fill("[name='standing-cap.amount']", "40")
    page.click("button[value=approve]")
    expect(page.locator("#standing .problem")).to_have_count(1)  # the first box is not ticked
    page.check("[name=standing-given]")
    page.fill("[name=standing-span]", "9h")
    page.click("button[value=approve]")
    expect(page.locator("#standing .problem")).to_contain_text("8h")
    page.fill("[name=standing-span]", "2h")
    page.click("button[value=approve]")
    page.wait_for_url(f"**{INBOX}")
    assert [call.http for call in ask(39, 41, order_id="8")] == [200, 202]
    page.goto(f"{reach.url}/admin/gateway/standingapproval/")
    expect(page.locator("#standing .row").first).to_contain_text("amount ≤ 40")
    with page.expect_navigation():
        page.locator("#standing button").first.click()
    assert ask(38)[0].http == 202

    page.goto(f"{reach.url}/admin/approvals/absence/")
    page.fill("[name=stand_in]", "otto")
    page.fill("[name=last_day]", page.input_value("[name=first_day]"))
    page.click("#page_form button")
    expect(page.locator("#stand-ins")).to_contain_text("otto")
    assert len(listed(reach.person("otto"))) == 2
    with page.expect_navigation():
        page.click("#stand-ins button")
    assert listed(reach.person("otto")) == []


def test_the_report_points_out_what_is_always_approved(reach, ask):
    fiona = reach.person("fiona")
    chosen = [f"{call['approval']['id']}:{call['approval']['digest']}" for call in ask(*range(1, 21))]
    assert "You approved 20." in fiona.post(INBOX, decision="approve", chosen=chosen).text
    for call, decision in zip(ask(1, 2, action="tip"), ("approve", "deny"), strict=True):
        fiona.review(call, decision)
    rows = {
        row.partition("<")[0]: row
        for row in reach.person("audrey").read("/admin/approvals/approval/report/").split('/change/">')
    }
    assert "always approved" in rows["refund_order"].partition("</tr>")[0]
    assert "50%" in (tip := rows["tip"].partition("</tr>")[0]) and "always approved" not in tip
    assert fiona.get("/admin/approvals/approval/report/").status_code == 403


def test_people_get_plain_words_zones_and_a_way_to_cancel(reach, ask):
    [call] = ask(5)
    own = reach.person("sam").read(call["approval"]["url"])
    assert "Cancel this call" in own and " UTC" in own
    reach.person("fiona").review(call, "deny", comment="No.")
    assert "Tell the user" not in reach.person("sam").read(call_page(call)).partition('id="timeline"')[0]
    assert 'value="zh-hans"' in http(reach.url).get("/admin/login/").text
