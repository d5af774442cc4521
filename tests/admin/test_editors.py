"""Forms in plain words: pickers, rows, bulk changes, and who owns what."""

import json
import re
import uuid

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from harness.browser import accessibility_faults, editor, errors_on, pick, save, sign_in, unfold
from harness.programs import free_port
from harness.shared import call_page
from harness.shop import (
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    TOKEN,
    WITHIN_PAID,
    get_order,
    keep_accounts,
    refund_order,
    schema,
    shop,
)

ACTIONS = "/admin/probes/action/"


def exported(reach, name):
    text = reach.person("audrey").get(reach.page_of("action", name).replace("change/", "yaml/?download")).text
    return YAML(typ="safe").load(text)


@pytest.fixture
def editing(reach, target, page):
    def open_refund(**keys):
        reach.apply(shop(target, get_order(), refund_order(**keys), timeout="7s"))
        sign_in(page, reach.url + reach.page_of("action", "refund_order"), "admin")
        unfold(page)

    return open_refund


def test_parameters_snapshot_facts_and_undo_are_edited_as_rows(reach, page, editing):
    editing(parameters=schema("order_id", order_id={"type": "string", "pattern": "^\\d+$"}))
    expect(page.locator("[name=timeout]")).to_have_attribute("placeholder", "From the probe: 7s")
    rows = editor(page, "parameters")
    rows.get_by_role("button", name="Add a parameter").click()
    row = rows.locator(".entry").last
    row.get_by_label("Name").fill("order_id")
    page.click("[name=_continue]")  # the browser stops this, or one row would be lost
    row.get_by_label("Name").fill("amount")
    row.get_by_label("Type").select_option("number")
    row.get_by_label("At most").fill("500")
    row.get_by_label("Required").uncheck()
    for box in ("Masked in logs", "Approvers may edit"):
        row.get_by_label(box).check()
    pick(editor(page, "snapshot__action"), "get_order")
    expect(editor(page, "snapshot__params").get_by_label("order_id")).to_have_value("order_id")
    editor(page, "facts").get_by_role("button", name="Add a fact").click()
    page.keyboard.type("order")
    pick(editor(page, "facts"), "get_order")
    expect(editor(page, "facts").get_by_label("order_id")).to_have_value("params.order_id")
    editor(page, "undo").locator("select").select_option("declared")
    pick(editor(page, "undo"), "refund_order")
    expect(editor(page, "undo").get_by_label("order_id")).to_have_value("params.order_id")
    save(page)
    assert errors_on(page) == []
    entry = exported(reach, "refund_order")
    assert entry["parameters"] == schema(
        "order_id",
        order_id={"type": "string", "pattern": "^\\d+$"},
        amount={"type": "number", "maximum": 500},
    )
    assert [entry[key] for key in ("sensitive", "editable", "snapshot", "facts")] == [
        ["amount"],
        ["amount"],
        SNAPSHOT,
        {"order": ORDER_FACT},
    ]
    assert entry["undo"] == {"action": "refund_order", "params": {"order_id": "params.order_id"}}


@pytest.mark.parametrize(
    "rich", [{"type": "array", "items": {"type": "string"}}, {"type": "integer", "maximum": 2**63 - 1}]
)
def test_a_schema_too_rich_for_rows_opens_as_json_and_is_saved_whole(reach, page, editing, rich):
    editing(parameters=(given := schema("order_id", order_id="string", other=rich)))
    expect(page.locator("[name=parameters]")).to_be_visible()
    page.fill("[name=title]", "Refund")
    save(page)
    assert exported(reach, "refund_order")["parameters"] == given


def test_a_test_uses_what_is_typed_and_sends_no_stored_secret_elsewhere(reach, target, page):
    reach.apply(shop(target))
    sign_in(page, reach.url + reach.page_of("probe", "shop"), "admin")
    for field, value, said in [
        ("auth__token", "typed-token", "The target answers."),
        ("auth__token", "", "The target answers."),
        ("base_url", f"http://127.0.0.1:{free_port()}", "lacks a credential"),
    ]:
        page.fill(f"[name={field}]", value)
        with page.expect_response("**/test/*"):
            page.click("#test")
        expect(page.locator("#tested")).to_contain_text(said)
    assert list(dict.fromkeys(sent.headers["Authorization"] for sent in target.received)) == [
        "Bearer typed-token",
        f"Bearer {TOKEN}",
    ]
    assert reach.agent().call("get_order", {"order_id": "7"}).http == 200


def test_a_picker_offers_the_typed_name_first(reach):
    name = f"x{uuid.uuid4().hex[:8]}"
    reach.add_user(f"a{name}", "--department", name, *(f"--group=a{number}{name}" for number in range(7)))
    reach.add_user(f"{name}-2", "--group", f"{name}s")
    reach.add_user(name)

    def first(typed):
        return reach.person("admin").get(f"/admin/choices/?source=people&q={typed}").json()["choices"][0][0]

    assert [first(typed) for typed in (name, f"{name}S", name[:-1])] == [
        f"user:{name}",
        f"group:{name}s",
        f"group:{name}s",
    ]


def test_a_new_group_takes_several_members(reach, target, page):
    reach.apply(shop(target))
    sign_in(page, reach.url + reach.page_of("probe", "shop").replace("change", "access"), "admin")
    page.click("#new_group summary")
    for name in ("sue", "otto"):
        pick(page.locator("#new_group"), name)
    assert page.input_value("[name=group-members]").split() == ["user:sue", "user:otto"]


def test_a_typo_in_a_grant_makes_no_group(reach, target):
    reach.apply(shop(target))
    refused = reach.person("admin").submit(reach.page_of("probe", "shop"), approvers="group:finanse")
    assert "There is no group:finanse. Did you mean" in refused.text
    assert not reach.sql("SELECT 1 FROM auth_group WHERE name = 'finanse'")


def test_many_actions_change_at_once_or_not_at_all(reach, target):
    reach.apply(shop(target))
    ids = [reach.page_of("action", name).split("/")[4] for name in ("get_order", "refund_order")]

    def change(**fields):
        return (
            reach.person("admin")
            .post(ACTIONS, action="change_access", _selected_action=ids, confirmed=1, **fields)
            .text
        )

    assert "refund_order: an action with a `risk` cannot" in change(
        auth_level=1, allow_how="add", allow="user:otto"
    )
    assert reach.agent("otto").tools() == {}
    assert "Actions changed: 2." in change(auth_level=2, allow_how="add", allow="user:otto")
    assert [
        [tool["auth_level"] for tool in reach.agent(name).tools().values()] for name in ("otto", "sam")
    ] == [[2, 2]] * 2
    change(allow_how="inherit")
    assert reach.agent("otto").tools() == {}
    reach.person("audrey").post(
        ACTIONS, action="change_access", _selected_action=ids, confirmed=1, auth_level=3
    )
    assert exported(reach, "get_order")["auth_level"] == 2


def test_a_page_says_who_owns_it_and_shows_it_as_yaml(reach, target):
    reach.apply(shop(target, timeout="7s"))
    admin, page = reach.person("admin"), reach.page_of("probe", "shop")
    assert "A file defines this." in admin.read(page) and "would overwrite them" not in admin.read(page)
    admin.save(page, timeout="9s")
    assert re.search(r"Time limit</td><td[^>]*>7s</td><td[^>]*>9s", admin.read(page))
    admin.save(f"{ACTIONS}add/?on=shop", name="all_orders", path="/orders")
    assert "This was made in the admin." in admin.read(reach.page_of("action", "all_orders"))
    text = admin.read(page.replace("change/", "yaml/"))
    assert re.search("timeout: .?9s", text) and "all_orders" in text and TOKEN not in text
    assert reach.person("sam").get(page.replace("change/", "yaml/")).status_code == 403


def test_look_alike_groups_are_merged(reach, target):
    member = reach.new_user("--group", "merged")
    reach.apply(shop(target, allow=["group:Merged"]))
    reach.person("admin").post(reach.page_of("group", "Merged").replace("change", "do/merge"))
    assert (
        len(reach.agent(member).tools()),
        reach.sql("SELECT 1 FROM auth_group WHERE name = 'Merged'"),
    ) == (2, [])


@pytest.mark.parametrize(("language", "scheme", "width"), [("en", "light", 1400), ("zh-hans", "dark", 375)])
def test_pages_pass_axe_fit_the_screen_and_log_no_script_error(reach, target, page, language, scheme, width):
    keep_accounts(target)
    reach.write_policy(WITHIN_PAID)
    reach.apply(
        shop(
            target,
            get_order(),
            refund_order(facts={"order": ORDER_FACT}, snapshot=SNAPSHOT, approvers=["user:admin"]),
        )
    )
    call, errors, faults = reach.agent().call("refund_order", REFUND), [], {}
    page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
    page.context.add_cookies([{"name": "django_language", "value": language, "url": reach.url}])
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    sign_in(page, f"{reach.url}/admin/", "admin")
    probe = reach.page_of("probe", "shop")
    lists = ("gateway/call", "gateway/policy", "probes/action", "approvals/absence", "accounts/user/import")
    for address in [
        *(
            "/admin/",
            "/admin/approvals/approval/inbox/",
            call["approval"]["url"].removeprefix(reach.url),
            call_page(call),
        ),
        *(f"/admin/{name}/" for name in lists),
        *(
            "/admin/probes/probe/connect/",
            probe,
            *(probe.replace("change", step) for step in ("pick", "access", "key")),
        ),
        *(
            reach.page_of("action", "refund_order"),
            "/admin/gateway/policy/rule/?policy=policy&rule=within-paid",
        ),
    ]:
        page.goto(reach.url + address)
        page.wait_for_selector("#content", state="visible")
        unfold(page)
        too_wide = ["too wide"] * (page.evaluate("document.documentElement.scrollWidth") > width)
        faults |= {address: found} if (found := accessibility_faults(page) + too_wide) else {}
    assert not faults, json.dumps(faults, indent=1)
    assert errors == []
