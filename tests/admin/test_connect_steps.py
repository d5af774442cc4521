"""What the wizard's steps give, and what they say beforehand."""

import html
import re
import uuid

import pytest

from harness.databases import made, statement
from harness.shop import OPEN_TO_SUPPORT, ORDER, shop

TABLES = ("orders", "items", "salaries", "later", "paid")


def step(reach, name, probe="db"):
    return reach.page_of("probe", probe).replace("change", name)


def database(reach, tmp_path, *actions, **keys):
    db = made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    db.run("CREATE VIEW paid AS SELECT id FROM orders")
    entry = {"id": "db", "type": "database", "target": db.url, "actions": list(actions)}
    reach.apply(entry | OPEN_TO_SUPPORT | keys)
    return db


def ticked(reach):
    page = reach.person("admin").read(step(reach, "pick"))
    return re.findall(r'name="chosen" value="table:(\w+)" checked', page)


def pick(reach, *chosen, untick=(), **fields):
    """Changes the ticks that the page has."""
    were = ticked(reach)
    chosen = [*chosen, *(f"table:{table}" for table in were if table not in untick)]
    return reach.person("admin").post(
        step(reach, "pick"), chosen=chosen, were_included=were, save="", **fields
    )


def readable(reach):
    agent = reach.agent()
    return [table for table in TABLES if agent.call("db_select", {"table": table})["status"] == "succeeded"]


def test_free_reading_beside_an_action_reads_only_what_was_picked(reach, tmp_path):
    db = database(reach, tmp_path, statement("SELECT count(*) AS n FROM salaries"))
    assert "Pick the tables" in pick(reach, "db_select").text
    assert "Also pick an action" in pick(reach, "table:items").text
    pick(reach, "table:orders", "db_get_items", "db_select", "db_tables")
    db.run("CREATE TABLE later (id INTEGER)")
    assert readable(reach) == ["orders"] and "salaries" not in str(reach.agent().result("db_tables"))
    assert reach.agent().result("run")["rows"] == [{"n": 0}]
    assert "denied_tables" not in reach.person("admin").read(step(reach, "yaml"))

    assert "needs its own masks and row filter" in reach.person("admin").read(step(reach, "pick"))
    pick(reach, "db_get_orders", "table:paid")
    assert readable(reach) == ["orders", "paid"]


def test_a_table_picked_for_another_action_is_not_read_freely(reach, tmp_path):
    general = {"name": "db_select", "operation": "select"}
    database(reach, tmp_path, general, allowed_tables=["orders"])
    pick(reach, "db_get_items")
    assert readable(reach) == ["orders"] and reach.agent().result("db_get_items", {"id": 70})["rows"]
    pick(reach, "table:salaries")
    assert readable(reach) == ["orders", "salaries"]


@pytest.mark.parametrize("keys", [{"allowed_tables": ["orders", "items"]}, {"denied_tables": ["salaries"]}])
def test_a_table_that_is_unticked_is_no_longer_read(reach, tmp_path, keys):
    database(reach, tmp_path, "select", **keys)
    assert {"orders", "items"} <= set(ticked(reach)) and "paid" not in ticked(reach)
    pick(reach, untick=["items"])
    assert readable(reach) == ["orders"]


def test_ticked_columns_and_a_row_filter_bind_every_picked_action(reach, tmp_path):
    database(reach, tmp_path, "select", allowed_tables=["orders"])
    bounds = {"filter:orders": "owner = :reach_user", "writable:orders": "status"}
    assert "columns that you did not tick" in pick(reach, "db_update", "db_update_orders", **bounds).text
    pick(reach, "db_update", "db_get_orders", **bounds)
    agent = reach.agent()
    assert [len(agent.result("db_get_orders", {"id": number})["rows"]) for number in (1, 3)] == [1, 0]
    changes = ({"table": "orders", "rows": [{"id": 1, name: "x"}]} for name in ("status", "phone"))
    assert [agent.call("db_update", change)["error"] is None for change in changes] == [True, False]
    assert "row_filters: true" in reach.person("admin").read(step(reach, "yaml"))


def test_a_view_on_a_protected_probe_is_read_once_it_is_picked(reach, tmp_path):
    database(reach, tmp_path, statement("SELECT id FROM orders"), masked_columns=["orders.phone"])
    pick(reach, "table:paid", "db_select")
    assert readable(reach) == ["paid"]


def test_an_admin_without_a_grant_is_told_and_offered_a_member(reach, target):
    reach.apply(shop(target))
    admin, member, group = reach.person("admin"), reach.new_user(), f"Desk {uuid.uuid4().hex[:6]}"
    who = admin.get(step(reach, "access", "shop"))
    new_group = {"group-members": f"user:{member}", "group-role": "allow", "add_group": "", "allow": ""}
    assert "finance exists already" in admin.submit_page(who, **new_group, **{"group-name": "Finance"}).text
    who = admin.submit_page(who, **new_group, **{"group-name": group})
    trying = admin.submit_page(who).text
    assert "you may not call this system" in trying and member in trying and "get_order" not in trying

    [(agent,)] = reach.sql("SELECT id FROM accounts_agent WHERE slug = 'bot'")
    form = admin.get(step(reach, "key", "shop"))
    refused = html.unescape(admin.submit_page(form, agent=agent, user="user:admin").text)
    assert f"Among those who may: {member}." in refused and 'id="token"' not in refused
    assert f"user:{member}" in form.text and 'id="token"' in admin.submit_page(form, agent=agent).text
    assert reach.agent(member).call("get_order", ORDER).http == 200
