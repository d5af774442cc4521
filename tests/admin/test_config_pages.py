"""The configuration pages in a real browser: none undoes, drops or hides anything."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import editor, pick, save, sign_in
from harness.shop import ORDER, REFUND, SNAPSHOT, get_order, refund_order, shop
from harness.vendors import Vendors

DENY = {"id": "no-temps", "when": "'seasonal' in user.groups", "then": "deny"}


@pytest.fixture
def visit(reach, page):
    sign_in(page, f"{reach.url}/admin/", "admin")
    page.add_init_script(
        "addEventListener('DOMContentLoaded', () => "
        "document.querySelectorAll('fieldset details').forEach((part) => (part.open = true)))"
    )
    return lambda model, name, then="": page.goto(reach.url + reach.page_of(model, name) + then)


def test_an_old_form_undoes_nobody_s_change(reach, target, page, visit):
    reach.apply(shop(target))
    colleague, someone = reach.person("admin"), reach.new_user()
    for model, name, field, theirs, said in [
        ("agent", "bot", "display_name", {"is_active": ""}, "Active (No)"),
        ("probe", "shop", "description", {"allow": "user:sue"}, "Who may call (user:sue)"),
        ("probe", "shop", "version", {"auth__token": "set-by-another"}, "auth.token"),
        ("action", "get_order", "title", {"auth_level": "3"}, "Before a call runs (3)"),
        ("policy", "policy", "suspend_for", {"rules": '[{"id": "stop", "then": "deny"}]'}, "stop"),
        ("user", someone, "display_name", {"is_active": ""}, "Active (No)"),
    ]:
        visit(model, name)
        colleague.save(reach.page_of(model, name), **theirs)
        page.fill(f"[name={field}]", "7m")
        save(page)
        expect(page.get_by_text("Nothing was saved")).to_contain_text(said)
        save(page)
        assert list(reach.events()[-1]["body"]["changes"]) == [field]


def test_a_typed_secret_is_asked_for_again_after_an_error(reach, target, page, visit):
    reach.apply(shop(target))
    visit("probe", "shop")
    page.fill("[name=auth__token]", "the-new-token")
    page.fill("[name=timeout]", "soon")
    page.fill("[name=description]", "Two\nlines")
    save(page)
    page.fill("[name=timeout]", "5s")
    save(page)
    expect(page.locator(".field-auth__token")).to_contain_text("Type this again")
    assert "the-new-token" not in page.content()
    page.fill("[name=auth__token]", "the-new-token")
    save(page)
    assert reach.events()[-1]["body"]["changes"]["description"]["to"] == "Two\nlines"
    reach.agent().result("get_order", ORDER)
    assert target.received[-1].headers["Authorization"] == "Bearer the-new-token"


def test_no_action_is_made_unasked_and_one_that_undercuts_another_is_named(reach, target, page, visit):
    page.goto(f"{reach.url}/admin/probes/probe/add/?type=http")
    for name, value in {
        "id": "crm",
        "base_url": target.url,
        "allowed_paths": "/orders",
    }.items():
        page.fill(f"[name={name}]", value)
    (typed := editor(page, "allow").locator("input")).fill("group:support")
    assert typed.evaluate("input => input.validationMessage").startswith("Pick one from the list")
    pick(editor(page, "allow"), "support")
    save(page)
    expect(page.locator("#warnings")).to_contain_text("no actions yet")
    reach.person("admin").save(
        "/admin/probes/action/add/?on=crm", name="get_order", path="/orders/7", allow="group:finance"
    )
    page.get_by_role("button", name="Add crm_get").click()
    said = "support do what get_order does"  # another test may have made a department of that name
    expect(page.locator("#warnings")).to_contain_text(said)
    assert said in reach.run("doctor")


def test_a_change_is_checked_against_all_that_depends_on_it(reach, target, page, visit, tmp_path):
    reach.new_user("--group", "seasonal")
    reach.write_policy(
        DENY, {"id": "large", "actions": "refund_order", "when": "params.amount > 5", "then": "deny"}
    )
    files = {"id": "files", "type": "filesystem", "root": str(tmp_path), "read_only": False}
    chat = Vendors(target).probe("slack_app", recipients="group:seasonal")
    reach.apply(shop(target, get_order(), refund_order(snapshot=SNAPSHOT)), files, chat)
    recorded = len(reach.events())

    def refused(*said):
        save(page)
        for words in said:
            expect(page.locator("#content-main")).to_contain_text(words)
        assert len(reach.events()) == recorded

    visit("group", "seasonal")
    page.fill("[name=name]", "temporary")
    refused("the rule no-temps", "recipients of the probe chat")
    visit("action", "refund_order")
    editor(page, "parameters").get_by_label("Name").nth(1).fill("sum")
    refused("there is no params.amount")
    visit("probe", "shop")
    page.fill("[name=allowed_paths]", "/customers")
    refused("get_order cannot run", "refund_order cannot run")
    visit("action", "get_order")
    page.uncheck("[name=is_active]")
    refused("refund_order cannot run. snapshot")
    visit("probe", "files")
    page.select_option("[name=read_only]", "True")
    refused("files_write cannot run")
    page.get_by_label("Save all the same").check()
    save(page)
    expect(page.locator("#warnings")).to_contain_text("files_write cannot run")


def test_history_says_that_access_widened(reach, target, page, visit):
    reach.apply(shop(target, get_order(allow=["user:sue"])))
    visit("action", "get_order")
    editor(page, "allow").locator(".chip").click()
    save(page)
    visit("action", "get_order", "../history/")
    expect(page.locator(".reach section").first).to_contain_text("Access widened to group:support")


def test_a_stopped_probe_serves_nothing_and_its_state_leads_the_page(reach, target, page, visit):
    reach.apply(shop(target, cache_ttl="5m"))
    agent = reach.agent()
    agent.result("get_order", ORDER)
    visit("probe", "shop")
    page.get_by_role("button", name="Test").click()
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("#state")).to_contain_text("Stopped by an administrator")
    assert agent.call("get_order", ORDER).refusal == (503, "circuit_open")
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator("#state")).to_contain_text("Revoked")
    expect(page.get_by_role("heading", name="Score")).to_have_count(0)
    visit("probe", "shop", "../history/")
    expect(page.get_by_role("heading", name="Stopped user:admin")).to_be_visible()


def test_who_can_do_what_says_what_a_call_would_get(reach, target, page, visit):
    name = reach.new_user("--group", "support", "--group", "seasonal")
    always = DENY | {"actions": "get_order", "when": "params.order_id == '1' || 'seasonal' in user.groups"}
    reach.write_policy(
        always, {"id": "notes", "actions": "maybe", "when": "has(params.note)", "then": "deny"}
    )
    reach.apply(shop(target, *(get_order(name=action) for action in ("get_order", "maybe", "off", "plain"))))
    reach.person("admin").save(reach.page_of("action", "off"), is_active="")
    page.goto(f"{reach.url}/admin/accounts/agent/access/?agent=bot&user={name}")
    verdicts = {
        "get_order": "Denied",
        "maybe": "Runs at once unless a rule applies",
        "off": "Denied",
        "plain": "Runs at once",
    }
    for action, verdict in verdicts.items():
        expect(page.locator(f"#verdict-{action} .badge")).to_have_text(verdict)


def test_lists_find_all_that_a_person_did_and_read_or_refuse_a_date(reach, target, page, visit):
    reach.apply(shop(target))
    call = reach.agent().call("refund_order", REFUND)
    reach.person("fiona").review(call, "deny")
    page.goto(f"{reach.url}/admin/audit/event/?q=Fiona+Field")
    expect(page.locator("#result_list")).to_contain_text("Reviewed")
    assert "call.reviewed" in [event["kind"] for event in reach.events("--user", "fiona")]
    day = ".".join(call["created_at"][:10].split("-")[::-1])
    page.goto(f"{reach.url}/admin/gateway/call/?created_at_from={day}&created_at_to={day}")
    expect(page.locator("#result_list")).to_contain_text("refund_order")
    page.goto(f"{reach.url}/admin/gateway/call/?created_at_from=01/02/2026")
    expect(page.get_by_text("01/02/2026 is not a clear date")).to_be_visible()


@pytest.mark.parametrize("name", ["admin", "sam"])
def test_a_key_is_made_once_with_a_name_and_its_links_work(reach, target, page, name):
    reach.apply(shop(target))
    [(agent,)] = reach.sql("SELECT id FROM accounts_agent WHERE slug = 'bot'")
    sign_in(page, f"{reach.url}/admin/accounts/key/add/", name)
    page.fill("[name=name]", "laptop")
    page.select_option("[name=agent]", str(agent))
    if name == "admin":
        page.fill("[name=expires_at_0]", "2020-01-01")
        page.fill("[name=expires_at_1]", "00:00")
        save(page)
        expect(page.get_by_text("This time has passed")).to_be_visible()
        page.fill("[name=expires_at_0]", "2099-01-01")
    page.press("[name=name]", "Enter")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#token")
    page.reload()
    expect(page.get_by_text("This key was made already")).to_be_visible()
    assert reach.sql(f"SELECT name FROM accounts_key WHERE agent_id = {agent}") == [("laptop",)]
    for link in set(re.findall(r'<a [^>]*href="(/admin/[^"]*)"', page.content())):
        assert page.request.get(reach.url + link).status == 200, link


def test_records_have_no_broken_history_and_errors_offer_a_way_on(reach, target, page, visit):
    reach.apply(shop(target))
    reach.agent().result("get_order", ORDER)
    page.goto(f"{reach.url}/admin/accounts/session/")
    page.locator("#result_list tbody a").first.click()
    assert page.goto(page.url.replace("/change/", "/history/")).status == 200
    for path, status in (("nowhere/", 404), ("audit/event/verify/", 405)):
        assert page.goto(f"{reach.url}/admin/{path}").status == status
        expect(page.get_by_role("link", name="Home")).to_be_visible()


def test_the_only_administrator_cannot_give_up_the_role(installation, page):
    installation.add_user("root", "--admin")
    installation.serve()
    for box in ("is_superuser", "is_active"):
        page.context.clear_cookies()
        sign_in(page, f"{installation.url}/admin/accounts/user/1/change/", "root")
        page.uncheck(f"[name={box}]")
        save(page)
        expect(page.get_by_text("This is the only administrator")).to_be_visible()
