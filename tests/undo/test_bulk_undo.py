"""An admin undoes all that an agent wrote: the plan, one review, and the report."""

import re

import pytest
from django.contrib.auth.models import Group
from playwright.sync_api import expect

from harness.browser import sign_in
from harness.databases import made, statement
from harness.programs import eventually
from harness.shop import REFUND, direct_write, shop
from reach_platform.accounts.models import User

PLAN = "/admin/gateway/plan/undo/?agent=bot"


@pytest.fixture
def mess(reach, target, tmp_path):
    """Three writes that can be undone, two of them to one row, and a refund that cannot."""
    db = made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    sql, keys = "UPDATE orders SET status = :status WHERE id = :id", {"summary": "Set {id} to {status}"}
    lenient = statement(sql, "set_status", keys, id="integer", status="string")
    reach.apply(db.probe(lenient, permissions=["update"]), shop(target, direct_write()))
    agent, began = reach.agent(), db.run("SELECT * FROM orders")
    for row, status in [(1, "a"), (2, "b"), (1, "c")]:
        agent.result("set_status", {"id": row, "status": status})
    agent.result("refund_order", REFUND)
    reach.apply(db.probe(lenient | {"auth_level": 3}, permissions=["update"]), shop(target, direct_write()))
    reach.person("admin").post(reach.page_of("agent", "bot").replace("change", "do/stop"))
    return db, began


def start(admin):
    plan = admin.read(PLAN)
    fields = {name: re.findall(rf'name="{name}" value="([^"]+)"', plan) for name in ("plan", "write")}
    first, second = (admin.post(PLAN, reason="It ran wild.", **fields) for _ in range(2))
    assert first.url == second.url
    return first.url.path


def decide_all(person, report, decision="approve"):
    page = person.read(report)
    [action], [digest] = (
        re.findall(r'id="review" method="post" action="([^"]+)"', page),
        re.findall(r'name="digest" value="(\w+)"', page),
    )
    return person.post(action, decision=decision, digest=digest)


def test_it_stops_at_the_first_conflict(reach, mess):
    db, _ = mess
    report = start(admin := reach.person("admin"))
    db.run("UPDATE orders SET status = 'by hand' WHERE id = 2")
    decide_all(reach.person("fiona"), report)
    eventually(lambda: "Skipped" in admin.read(report))
    assert db.run("SELECT status FROM orders WHERE id < 3") == [("a",), ("by hand",)]
    assert all(said in admin.read(report) for said in ("1 of 3 undone", "Stopped", "has changed again since"))


def test_nothing_runs_after_a_denial_and_the_admin_has_no_vote(reach, mess):
    db, _ = mess
    (groups := User.objects.get(username="admin").groups).add(Group.objects.get(name="finance"))
    try:
        report, before = start(reach.person("admin")), db.run("SELECT * FROM orders")
        assert "cannot approve your own" in reach.person("admin").read(report)
    finally:
        groups.clear()
    decide_all(reach.person("fiona"), report, "deny")
    assert reach.person("admin").read(report).count("Skipped") == 3
    assert db.run("SELECT * FROM orders") == before
    assert [
        reach.person(name).get(path).status_code for name, path in [("audrey", PLAN), ("otto", report)]
    ] == [403, 404]


@pytest.mark.parametrize(
    ("language", "link", "ask", "done"),
    [
        ("en", "Undo its writes", "Ask to undo 3", "3 of 3 undone"),
        ("zh-hans", "撤销它的写入", "申请撤销 3", "已撤销 3 / 3"),
    ],
)
def test_from_the_agents_page_to_the_report(reach, mess, page, language, link, ask, done):
    db, began = mess
    page.context.add_cookies(chosen := [{"name": "django_language", "value": language, "url": reach.url}])
    sign_in(page, reach.url + reach.page_of("agent", "bot"), "admin")
    page.get_by_role("link", name=link).click()
    expect(page.locator("#plan .what")).to_have_text(
        [re.compile("refund_order"), "Set 1 to c", "Set 2 to b", "Set 1 to a"]
    )
    expect(page.locator("#plan .badge.denied")).to_have_count(1)
    page.fill("#reason", "It ran wild.")
    page.get_by_role("button", name=ask).click()
    page.wait_for_selector("#progress")
    page.context.clear_cookies()
    page.context.add_cookies(chosen)
    sign_in(page, page.url, "fiona")
    page.click("button[value=approve]")
    expect(page.locator("#progress")).to_have_text(done)
    assert db.run("SELECT * FROM orders") == began
