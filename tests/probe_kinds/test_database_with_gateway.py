"""What a database probe and the gateway must tell each other: renamings, `result`, and facts."""

import pytest

from harness.databases import made, statement
from harness.shared import call_page

OUT_OF_BOUNDS = (403, "out_of_bounds")


@pytest.fixture
def sqlite(tmp_path):
    return made("sqlite", f"sqlite:///{tmp_path}/shop.db")


def test_renaming_a_protected_table_or_column_does_not_open_it(reach, db):
    reach.apply(db.probe())
    agent = reach.agent()

    def readable(*tables):
        return [table for table in tables if agent.call("db_select", {"table": table}).http == 200]

    db.run("CREATE TABLE fresh (id INT)")
    assert readable("fresh") == ["fresh"]
    db.run("ALTER TABLE salaries RENAME TO pay")
    assert readable("pay", "fresh", "orders", "pay") == ["fresh", "orders"]
    db.run("ALTER TABLE orders RENAME COLUMN phone TO mobile")
    assert readable("orders", "items") == ["items"]
    assert "have lost their table or column: Salaries, orders.phone" in reach.attempt("test", "db").stdout
    reach.apply(db.probe(denied_tables=["pay"], masked_columns=["orders.mobile"]))
    assert readable("pay", "orders") == ["orders"]


@pytest.mark.parametrize("result", [{"mask": ["amount"]}, {"keep": ["id", "rows.owner"]}])
def test_what_result_hides_cannot_be_guessed(reach, sqlite, result):
    reach.apply(sqlite.probe(result=result))
    agent, orders = reach.agent(), {"table": "orders"}
    for guess in (
        {"where": [{"column": "AMOUNT", "op": ">", "value": 9}]},
        {"order_by": [{"column": "amount"}]},
        {"group_by": ["amount"]},
    ):
        assert agent.call("db_select", orders | guess).refusal == OUT_OF_BOUNDS
    assert (
        len(agent.result("db_select", orders | {"where": [{"column": "owner", "value": "sam"}]})["rows"]) == 2
    )


def test_a_statement_cannot_test_what_result_masks(reach, sqlite):
    above = statement("SELECT id FROM orders WHERE amount > :n", n="number")
    manifest = reach.write(sqlite.probe(above, result={"mask": ["amount"]}), name="applied.yaml")
    assert "amount is masked" in reach.attempt("apply", manifest).stderr
    twice = statement("SELECT a.amount, b.amount FROM orders a JOIN orders b ON a.id = b.id AND a.id = 1")
    reach.apply(sqlite.probe(twice, result={"mask": ["amount"]}))
    assert reach.agent().result("run")["rows"] == [{"amount": "***", "amount_2": "***"}]


def guarded(reach, db, read, when, then="deny", **keys):
    """What `apply` says of a write that a rule over this read guards."""
    facts = {"facts": {"seen": {"action": "read", "params": {}}}}
    pay = statement("UPDATE items SET order_id = 2", "pay", facts, to="string")
    reach.write_policy({"id": "guard", "actions": ["pay"], "when": when, "then": then})
    manifest = reach.write(db.probe(read, pay, permissions=["select", "update"], **keys), name="applied.yaml")
    return reach.run("apply", manifest)


def test_a_fact_is_whole_and_says_whose_rows_it_counts(reach, sqlite):
    read, too_many = statement("SELECT id FROM orders", "read"), "size(facts.seen.rows) > 2"
    guarded(reach, sqlite, read, too_many, row_limit=2)
    agent = reach.agent()
    assert agent.call("pay").refusal == (502, "fact_unavailable")
    own = {"row_filters": {"orders": "owner = :reach_user"}}
    assert "read: It serves as a fact" in guarded(reach, sqlite, read, too_many, **own)
    assert agent.call("pay").refusal == (502, "fact_unavailable")
    for filtered, status in ((False, 403), (True, 200)):
        guarded(reach, sqlite, read | {"row_filters": filtered}, too_many, **own)
        assert agent.call("pay").http == status


def test_rules_see_a_masked_column_and_nobody_else_does(reach, sqlite):
    read = statement("SELECT phone FROM orders WHERE owner = 'sam'", "read")
    guarded(
        reach,
        sqlite,
        read,
        "facts.seen.rows[1].phone != params.to && facts.seen.rows.exists(r, r.phone == params.to)",
    )
    agent = reach.agent()
    barred, paid = (agent.call("pay", {"to": to}) for to in ("1380001", "555"))
    assert (barred.http, paid.http) == (403, 200)
    pages = [reach.person("admin").read(call_page(call)) for call in (barred, paid)]
    stored = reach.sql("SELECT * FROM gateway_call WHERE action_name = 'pay'")
    assert "1380002" not in str([*pages, reach.events(), stored])
