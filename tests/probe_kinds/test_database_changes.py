"""`ID_update`, `ID_insert` and `ID_delete`, with previews, rules and undo."""

import pytest
from playwright.sync_api import expect

from harness.browser import accessibility_faults, sign_in
from harness.databases import made, statement
from harness.programs import eventually
from harness.shared import call_page

ALL = "SELECT * FROM orders ORDER BY id"
PAID = {"table": "orders", "where": [{"column": "status", "value": "paid"}]}
CLOSE = PAID | {"set": {"status": "closed"}}


@pytest.fixture
def lite(tmp_path):
    return made("sqlite", f"sqlite:///{tmp_path}/shop.db")


def writable(db, *actions, **keys):
    rights = {"permissions": ["select", "insert", "update", "delete"], "writable": {"orders": "*"}}
    return db.probe(*actions, **rights | keys)


def approved(reach, agent, call):
    assert call["status"] == "pending_approval", call
    reach.person("fiona").review(call)
    return agent.wait(call)


def undone(agent, call):
    return agent.post(f"/calls/{call['id']}/undo", {})


@pytest.mark.system
def test_each_change_is_previewed_run_and_undone(reach, db):
    reach.apply(writable(db))
    agent, before = reach.agent(), db.run(ALL)
    for action, params, shown, after in [
        ("db_update", CLOSE, "paid</del> → <ins", [(1, "closed", 10.5), (2, "closed", 20), (3, "open", 5)]),
        (
            "db_update",
            {
                "table": "orders",
                "rows": [{"id": 3, "amount": 0.25}, {"ID": "1", "status": None, "phone": "9"}],
            },
            "0.25",
            [(1, None, 10.5), (2, "paid", 20), (3, "open", 0.25)],
        ),
        ("db_delete", PAID, "would be deleted", [(3, "open", 5)]),
        (
            "db_insert",
            {"table": "orders", "rows": [{"id": 4, "status": "new"}, {"id": 5, "amount": "1.5"}]},
            "would be added",
            [(1, "paid", 10.5), (2, "paid", 20), (3, "open", 5), (4, "new", None), (5, None, 1.5)],
        ),
    ]:
        call = agent.call(action, params)
        page = reach.person("fiona").read(call["approval"]["url"])
        assert shown in page and "This can be undone." in page and "1380001" not in page
        assert approved(reach, agent, call)["result"]["rows_affected"] == 2
        assert db.run("SELECT id, status, amount FROM orders ORDER BY id") == after
        assert approved(reach, agent, undone(agent, call))["status"] == "succeeded"
        assert db.run(ALL) == before
    assert "1380001" not in str(reach.events())


@pytest.mark.system
def test_a_change_keeps_to_its_bounds_and_is_whole_or_nothing(reach, db):
    serial = {"postgres": "serial", "sqlite": "INTEGER"}.get(db.kind, "INTEGER AUTO_INCREMENT")
    db.run(
        f"CREATE TABLE tags (id {serial} PRIMARY KEY, order_id INTEGER, name VARCHAR(9) UNIQUE, "
        "FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)"
    )
    columns = {"orders": ["owner", "status", "amount"], "tags": "*"}
    reach.apply(writable(db, writable=columns, row_filters={"orders": "owner = :reach_user"}, auth_level=1))
    agent, before = reach.agent(), db.run(ALL)
    added = agent.call("db_insert", {"table": "tags", "rows": [{"order_id": 1, "name": "a"}]})
    assert added["result"]["rows"] == [{"id": 1}] and reach.snapshots(added)[1]["rows"][0]["name"] == "a"
    for action, params, code in [
        ("update", CLOSE | {"set": {"owner": "sue"}}, "out_of_bounds"),
        ("update", CLOSE | {"set": {"phone": "1"}}, "out_of_bounds"),
        ("update", CLOSE | {"where": [{"column": "phone", "value": "1380001"}]}, "out_of_bounds"),
        ("update", CLOSE | {"set": {"amount": 1.005}}, "invalid_params"),
        ("update", CLOSE | {"set": {"status": "x" * 21}}, "invalid_params"),
        ("update", CLOSE | {"where": []}, "invalid_params"),
        (
            "update",
            {"table": "orders", "rows": [{"id": 1, "status": "a"}, {"id": 3, "status": "a"}]},
            "too_few_rows",
        ),
        (
            "update",
            {"table": "orders", "rows": [{"id": 1, "status": "a"}, {"id": "1", "status": "b"}]},
            "invalid_params",
        ),
        ("update", {"table": "items", "rows": [{"id": 70, "order_id": 2}]}, "out_of_bounds"),
        ("delete", PAID, "out_of_bounds"),
        ("insert", {"table": "tags", "rows": [{"name": "b"}, {"name": "a"}]}, "upstream_error"),
    ]:
        assert agent.call(f"db_{action}", params)["error"]["code"] == code, params
    assert (db.run(ALL), db.run("SELECT name FROM tags")) == (before, [("a",)])
    assert agent.result("db_update", CLOSE | {"where": [{"column": "id", "op": ">", "value": 0}]}) == {
        "rows_affected": 2
    }


def test_rules_see_how_many_rows_and_changed_rows_go_back_for_review(reach, lite):
    reach.write_policy(
        {"id": "few", "actions": ["db_update"], "when": "facts.rows_affected > 2", "then": "deny"}
    )
    reach.apply(writable(lite, {"name": "update", "auto_when": "facts.rows_affected == 1"}))
    agent, fiona = reach.agent(), reach.person("fiona")
    assert (
        agent.call("db_update", {"table": "orders", "rows": [{"id": 3, "amount": 6}]})["status"]
        == "succeeded"
    )
    assert agent.call("db_update", CLOSE | {"where": [{"column": "id", "op": "not_null"}]}).refusal == (
        403,
        "policy_denied",
    )
    call = agent.call("db_update", CLOSE)
    lite.run("UPDATE orders SET phone = '7' WHERE id = 2")
    fiona.review(call)
    eventually(lambda: "data changed after" in fiona.read(call["approval"]["url"]))
    lite.run("UPDATE orders SET status = 'paid'")
    assert approved(reach, agent, agent.get(f"/calls/{call['id']}"))["status"] == "denied"
    assert lite.run("SELECT DISTINCT status FROM orders") == [("paid",)]


def test_a_plan_changes_the_row_that_it_added_and_is_put_back(reach, lite):
    reach.apply(writable(lite))
    agent, before = reach.agent(), lite.run(ALL)
    plan = agent.plan(
        {
            "id": "add",
            "action": "db_insert",
            "params": {"table": "orders", "rows": [{"id": 4, "status": "new"}]},
        },
        {
            "id": "set",
            "action": "db_update",
            "params": {"table": "orders", "rows": [{"id": 4, "status": "paid"}]},
        },
        {"id": "bad", "action": "db_insert", "params": {"table": "orders", "rows": [{"id": 1}]}},
    )
    assert (approved(reach, agent, plan)["status"], lite.run(ALL)) == ("rolled_back", before)


def test_over_a_thousand_rows_are_refused_and_fewer_can_be_searched(reach, lite, page):
    lite.run(
        "WITH RECURSIVE n(i) AS (SELECT 4 UNION ALL SELECT i + 1 FROM n LIMIT 999) "
        "INSERT INTO orders (id, owner, status) SELECT i, 'o' || i, 'paid' FROM n"
    )
    reach.apply(writable(lite))
    agent = reach.agent()
    assert agent.call("db_update", CLOSE).refusal == (403, "out_of_bounds")
    lite.run("DELETE FROM orders WHERE id = 4")
    sign_in(page, agent.call("db_update", CLOSE)["approval"]["url"], "fiona")
    page.get_by_placeholder("Search 1000 rows").fill("o777")
    expect(page.locator(".changed-row:visible")).to_have_count(1)


def test_a_harmless_trigger_does_not_stop_an_undo(reach, lite):
    lite.run(
        "CREATE TRIGGER stamp AFTER UPDATE OF status ON orders BEGIN UPDATE orders SET phone = random() WHERE id = new.id; END"
    )
    reach.apply(writable(lite, auth_level=1))
    agent = reach.agent()
    assert "has a trigger" in reach.person("admin").read(call_page(agent.call("db_update", CLOSE)))
    reach.apply(writable(lite, auth_level=1, harmless_triggers=["stamp"]))
    call = agent.call("db_update", {"table": "orders", "rows": [{"id": 3, "status": "lost"}]})
    assert undone(agent, call)["status"] == "succeeded"
    assert lite.run("SELECT status FROM orders WHERE id = 3") == [("open",)]


def test_mysql_gets_back_an_id_of_0_and_a_decimal_in_json_and_ends_a_slow_write(reach, mysql_like):
    (db := mysql_like).run(
        """CREATE TABLE odd (id int AUTO_INCREMENT PRIMARY KEY, doc JSON);
        INSERT INTO odd VALUES (5, JSON_OBJECT('a b', JSON_ARRAY(1.10, 12345678901234567.89, 1e0)));
        UPDATE odd SET id = 0"""
    )
    slow = statement("UPDATE items SET order_id = 2 + SLEEP(30)", settings={"timeout": 1, "undo": False})
    reach.apply(writable(db, {"name": "delete", "auth_level": 1}, slow, writable={"odd": "*"}))
    agent, before = reach.agent(), db.run("SELECT * FROM odd")
    call = agent.call("db_delete", {"table": "odd", "where": [{"column": "id", "value": 0}]})
    assert (undone(agent, call)["error"], db.run("SELECT * FROM odd")) == (None, before)
    assert agent.call("run")["status"] == "failed"
    running = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE items%'"
    eventually(lambda: not db.run(running), timeout=5)
    assert db.run("SELECT order_id FROM items") == [(1,)]


def test_the_wizard_picks_filters_and_columns_and_shows_what_a_person_would_see(reach, lite, page):
    admin = reach.person("admin")
    admin.save(
        "/admin/probes/probe/add/?type=database&connect=1", id="db", target=lite.url, masked_columns="phone"
    )
    sign_in(page, reach.url + reach.page_of("probe", "db").replace("change/", "pick/"), "admin")
    orders = page.locator(".offer", has_text="Include orders")
    orders.locator("summary").click()
    orders.get_by_label("only the rows where").fill("owner = :reach_user")
    orders.get_by_label("status may change").check()
    for name in ("db_select", "db_update"):
        page.check(f"[name=chosen][value={name}]")
    page.locator("[name=person]").evaluate("field => field.value = 'user:sue'")
    page.get_by_role("button", name="Show what they would see").click()
    expect(page.locator("#seen td")).to_have_text(["3", "sue", "open", "5", "***"])
    assert accessibility_faults(page) == []
    page.get_by_role("button", name="Continue").click()
    form = admin.read(reach.page_of("probe", "db"))
    assert "owner = :reach_user" in form and '"status"' in form
    assert reach.sql("SELECT name FROM probes_action WHERE name LIKE 'db%' ORDER BY 1") == [
        ("db_select",),
        ("db_update",),
    ]
