"""Rules as sentences: built, tried on recent calls, and watched."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from harness.browser import editor, pick, sign_in
from harness.shop import ORDER_FACT, REFUND, WITHIN_PAID, direct_write, get_order, keep_accounts, shop
from probes import expressions
from reach_platform.admin.rules.condition_cel import as_cel
from reach_platform.admin.rules.conditions import Condition
from reach_platform.admin.rules.subjects import Subject
from reach_platform.gateway.models import Policy

RULE = "/admin/gateway/policy/rule/"


@pytest.fixture
def refund(reach, target):
    keep_accounts(target)["status"] = "paid"
    reach.apply(shop(target, get_order(), direct_write(title="A refund", facts={"order": ORDER_FACT})))
    agent = reach.agent()
    return lambda amount: agent.call("refund_order", REFUND | {"amount": amount})


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def test_a_rule_is_built_tried_watched_and_enforced(reach, page, refund):
    refund(10), refund(600)
    sign_in(page, reach.url + RULE, "admin")
    page.fill("[name=id]", "large")
    with page.expect_navigation():
        editor(page, "actions").locator("input").fill("refund")
        page.keyboard.press("Enter")
    page.select_option("[name=subject_0]", "params.amount")
    page.fill("[name=value_0]", "¥500")
    press(page, "Add a condition")
    page.select_option("[name=subject_1]", "facts.order.status")
    page.select_option("[name=operator_1]", "in")
    page.fill("[name=value_1]", 'paid, "odd"')
    page.fill("[name=quorum]", "2")
    pick(editor(page, "approvers"), "finance")
    press(page, "Try it on recent calls")
    sentence = (
        '“A refund” needs 2 from finance if amount is over 500 and order › status is one of paid, "odd".'
    )
    expect(page.locator("#tried h2")).to_have_text(sentence)
    expect(page.locator("#tried .row", has_text="A refund")).to_have_text(
        [re.compile("amount: 600.*runs at once → needs approval .2 from group:finance")]
    )
    press(page, "Save in watch mode")

    assert refund(700).http == 200
    page.reload()
    expect(page.locator("#rule-list")).to_contain_text("would have stopped or held in 30 days: 1")
    page.get_by_role("link", name=sentence).click()
    expect(page.locator("#hits")).to_contain_text("amount: 700")
    press(page, "Try it on recent calls")
    page.fill("[name=value_0]", "650")
    press(page, "Save and enforce")  # it was changed after it was tried, so it is only tried again
    assert refund(700.5).http == 200
    press(page, "Save and enforce")
    assert [refund(amount).http for amount in (600.5, 701)] == [200, 202]


def test_an_error_in_cel_stands_at_its_field_and_a_stored_rule_is_saved_as_it_was(reach, target, refund):
    rules = [
        WITHIN_PAID,
        {
            "id": "note",
            "actions": ["refund_order"],
            "when": 'has(params.note) && params.note == "007"',
            "then": "confirm",
        },
        {
            "id": "sum",
            "actions": ["refund_order"],
            "total": {"sum": "params.amount * 2.0", "window": "1h"},
            "when": "total > 900",
            "then": "deny",
        },
    ]
    reach.write_policy(*rules)
    reach.run("apply", str(reach.folder / "applied.yaml"))
    admin = reach.person("admin")
    for rule in rules:
        tried = admin.submit(f"{RULE}?policy=policy&rule={rule['id']}", step="try")
        assert "The rule is saved." in admin.submit_page(tried, step="enforce").text
    assert Policy.objects.get(slug="policy").rules == rules
    refused = admin.submit(
        f"{RULE}?policy=policy&rule=within-paid", step="try", when="params.amuont > 1"
    ).text
    assert re.search(r'id="id_when_error">.*there is no params.amuont', refused)

    address = f"{RULE}?policy=policy&rule=note"
    stale = admin.submit(address, step="try")
    admin.submit_page(admin.submit(address, step="try", description="Theirs."), step="enforce")
    assert "someone else has changed" in admin.submit_page(stale, step="remove").text
    assert (
        '"then": "deny"'
        not in admin.read(reach.page_of("policy", "policy").replace("change", "history")).partition(
            "</section>"
        )[0]
    )
    admin.submit(address, step="remove")
    assert [rule["id"] for rule in Policy.objects.get(slug="policy").rules] == ["within-paid", "sum"]

    refund(501)
    home = admin.read("/admin/")
    assert "within-paid" in home.partition('id="denying"')[2] and "Writes decided without a person" in home


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12))
def test_typed_text_stays_text_in_a_condition(text):
    [cel] = as_cel(
        [Condition("params.note", "==", (text,))], {"params.note": Subject("params.note", "string")}
    )
    assert [expressions.holds(cel, {"params": {"note": note}}) for note in (text, f"{text}x")] == [
        True,
        False,
    ]
