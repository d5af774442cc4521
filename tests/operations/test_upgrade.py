"""Data that an earlier release wrote opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from harness.installation import Installation
from harness.programs import eventually
from harness.releases import FIRST, SECOND, released
from harness.shop import (
    OPEN_TO_SUPPORT,
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    shop,
)

pytestmark = pytest.mark.system


def crm(folder):
    with closing(sqlite3.connect(folder / "crm.db")) as database:
        database.executescript(
            "CREATE TABLE c (id INTEGER PRIMARY KEY, n, phone); INSERT INTO c VALUES (1, 0, '138')"
        )
    action = {"name": "count", "sql": "UPDATE c SET n = n + 1"}
    keys = {"permissions": ["update"], "masked_columns": ["phone"], "actions": [action]}
    return {"id": "crm", "type": "database", "target": "sqlite:///crm.db"} | keys | OPEN_TO_SUPPORT


def shape_of(site):
    """Without the order of columns and the names of indexes, which depend on a database's history."""
    if "DATABASE_URL" in site.variables:
        queries = [
            "SELECT table_name, column_name, udt_name, character_maximum_length, is_nullable, column_default,"
            " is_identity FROM information_schema.columns WHERE table_schema = 'public'",
            "SELECT regexp_replace(indexdef, 'INDEX \\S+', '') FROM pg_indexes WHERE schemaname = 'public'",
            "SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint",
        ]
    else:
        each = "FROM sqlite_master t JOIN"
        queries = [
            f'SELECT t.name, c.name, c.type, c."notnull", c.dflt_value, c.pk {each} pragma_table_info(t.name) c',
            f'SELECT t.name, k."table", k."from", k."to" {each} pragma_foreign_key_list(t.name) k',
            'SELECT t.name, i."unique", i.partial, (SELECT group_concat(name) FROM pragma_index_info(i.name))'
            f" {each} pragma_index_list(t.name) i",
        ]
    return {row for query in [*queries, "SELECT app, name FROM django_migrations"] for row in site.sql(query)}


@pytest.mark.parametrize(
    ("release", "database"), [(FIRST, "sqlite"), (FIRST, "postgres"), (SECOND, "postgres")]
)
def test_waiting_calls_history_and_backups_survive(release, tmp_path, target, request, database):
    variables = (
        {"DATABASE_URL": request.getfixturevalue("postgres").new_database()} if database == "postgres" else {}
    )
    site = Installation(tmp_path / "project", **variables, **released(release))
    request.addfinalizer(site.stop)
    order = keep_accounts(target)
    order["shipping"] = {"seen": 1}
    (site.folder / "staff.csv").write_text("username,groups\nsam,support\n")
    site.run("user", "import", "staff.csv")
    for name in ("fiona", "frank"):
        site.add_user(name, "--group", "finance")
    watched = refund_order(snapshot=SNAPSHOT, ignore_changes=["shipping.seen"], quorum=2)
    probes = [
        shop(target, get_order(), watched, refund_order(name="tip", editable=["amount"])),
        crm(site.folder),
    ]
    site.write(*probes)
    site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    edited = agent.call("tip", REFUND)
    fiona.review(edited, params={"amount": 5})
    agent.wait(edited)
    half_approved, counting, doomed = (
        agent.call("refund_order", REFUND),
        agent.call("count"),
        agent.call("tip", REFUND | {"amount": 9}),
    )
    site.person("frank").review(half_approved)
    site.stop()
    site.run("backup", "saved")

    del site.variables["PYTHONPATH"]
    probes[0]["actions"][1]["title"] = "A new title voids nothing"
    probes[0]["actions"][0] |= {"labels": ["private"], "absent_when": "status == 400"}
    site.write(*probes)
    site.serve()
    assert "absent_when: status == 400" in site.run("export", "bot")
    for call in (half_approved, counting):
        assert [fiona.review(call).http for _ in range(2)] == [200, 409]
        assert agent.wait(call)["status"] == "succeeded"
    assert (order["refunded"], agent.call("tip", REFUND | {"amount": 5})["id"]) == (105, edited["id"])
    site.write(probes[0] | {"auth": {"type": "bearer", "token": "another"}}, probes[1])
    eventually(lambda: agent.status(doomed) == "denied")
    assert "OK" in site.run("audit", "verify")

    def replay(when):
        (site.folder / "draft.json").write_text(
            json.dumps({"rules": [{"id": "new", "actions": ["tip"], "when": when, "then": "deny"}]})
        )
        report = json.loads(site.run("policy", "replay", "draft.json", "--format", "json"))
        return (
            report["calls"],
            report["undecided"],
            [(change["id"], change["was"]) for change in report["changed"]],
        )

    assert replay("params.amount > 6") == (4, 0, [(doomed["id"], "approve")])
    assert replay("'interns' in user.groups") == (4, 2 if release == FIRST else 0, [])

    restored = Installation(tmp_path / "restored")
    restored.variables |= (
        {"DATABASE_URL": request.getfixturevalue("postgres").new_database()} if variables else {}
    )
    (restored.folder / ".reach").mkdir()
    shutil.copy(site.folder / ".reach/keys.json", restored.folder / ".reach")
    restored.run("key", "list")  # which makes today's tables
    assert shape_of(restored) == shape_of(site)
    assert "3 write(s) may have run" in restored.run("restore", str(site.folder / "saved"))
    assert "OK" in restored.run("audit", "verify")


def test_rules_with_former_variable_names_still_deny(tmp_path, target, request):
    site = Installation(tmp_path / "project", **released(FIRST))
    request.addfinalizer(site.stop)
    site.add_user("sam", "--group", "support")
    when = "user.username == 'sam' && agent['name'] != 'user.username' && params.amount > 5"
    site.write_policy({"id": "old", "actions": ["refund_order"], "when": when, "then": "deny"})
    site.write(shop(target, refund_order(auto_when="agent.name == 'bot'")))
    site.serve()
    agent = site.agent()
    site.stop()

    del site.variables["PYTHONPATH"]
    site.serve()
    denied, allowed = (agent.call("refund_order", REFUND | {"amount": amount}) for amount in (6, 5))
    assert ("forbids" in denied["error"]["message"], allowed.http) == (True, 200)
    [stored] = site_rules(site)
    assert stored["when"] == "user.name == 'sam' && agent['id'] != 'user.username' && params.amount > 5"
    assert "there is no agent.name. It has id." in site.attempt("apply").stderr


def site_rules(site):
    [path] = (site.folder / ".reach").glob("*.sqlite3")
    with closing(sqlite3.connect(path)) as database:
        return json.loads(
            database.execute("SELECT rules FROM gateway_policy WHERE slug = 'policy'").fetchone()[0]
        )


def test_standing_approvals_totals_labels_and_undos_carry_over(tmp_path, target, request):
    site = Installation(tmp_path / "project", **released(SECOND))
    request.addfinalizer(site.stop)
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance")
    total = {"sum": "params.amount", "by": "params.order_id", "window": "24h"}
    site.write_policy(
        {"id": "cap", "actions": ["pay"], "total": total, "when": "total > 150", "then": "deny"},
        {"id": "seen", "actions": ["send"], "when": "'private' in session.labels", "then": "confirm"},
    )
    keys = {"standing_approvals": {"for": "8h", "calls": 50}, "dedupe_window": 0}
    actions = [get_order(labels=["private"]), refund_order(**keys), refund_order(name="tip", **keys)]
    actions += [direct_write(name="pay", facts={"order": ORDER_FACT}), direct_write(name="send")]
    site.write(shop(target, *actions), crm(site.folder) | {"auth_level": 1})
    site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    for action, terms in (("refund_order", {}), ("tip", {"caps": {"amount": 150}})):
        fiona.review(call := agent.call(action, REFUND), standing=terms)
        agent.wait(call)
    assert agent.call("tip", REFUND | {"order_id": "8"}).http == 200
    counted, paid = agent.call("count"), agent.call("pay", REFUND, key="once")
    agent.call("get_order", {"order_id": "7"})
    held = agent.call("send", REFUND)
    site.stop()

    del site.variables["PYTHONPATH"]
    site.serve()
    changes = ({}, {"amount": 99}, {"order_id": "9"})
    answers = [[agent.call(name, REFUND | one).http for one in changes] for name in ("refund_order", "tip")]
    assert answers == [
        [200, 202, 202],
        [200, 200, 202],
    ]  # only a cap that was chosen still lets a value differ
    assert (agent.call("pay", REFUND, key="once")["id"], agent.call("pay", REFUND).http) == (paid["id"], 403)
    assert agent.call("send", REFUND | {"amount": 1}).http == 202
    assert (site.person("sam").review(held).http, agent.wait(held)["status"]) == (200, "succeeded")
    assert agent.post(f"/calls/{counted['id']}/undo", {})["status"] == "succeeded"
