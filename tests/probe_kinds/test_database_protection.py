"""A database's masks, filters and denials hold through views, partitions, statements, renamings and undo."""

import uuid

import pytest

from harness.databases import made, statement

EVERYTHING = {"permissions": ["select", "insert", "update", "delete"]}
OWN = {"row_filters": {"orders": "owner = :reach_user"}}
OUT_OF_BOUNDS = (403, "out_of_bounds")


@pytest.fixture
def pg(postgres):
    return made("postgres", postgres.new_database())


def deployed(reach, db, *actions, **keys):
    reach.apply(db.probe(*actions, **EVERYTHING | keys))
    return reach.agent()


def attempt(reach, db, *actions, **keys):
    return reach.attempt("apply", reach.write(db.probe(*actions, **EVERYTHING | keys), name="applied.yaml"))


def undo(agent, call):
    return agent.post(f"/calls/{call['id']}/undo", {})


def offered(agent):
    return [table["name"] for table in agent.result("db_tables")["tables"]]


def test_partitions_and_inheriting_tables_have_their_parent_s_protection(reach, pg):
    pg.run(
        """CREATE TABLE payment (id INT, owner TEXT, card TEXT) PARTITION BY RANGE (id);
CREATE TABLE payment_low PARTITION OF payment FOR VALUES FROM (0) TO (99) PARTITION BY RANGE (id);
CREATE TABLE payment_p1 PARTITION OF payment_low DEFAULT;
INSERT INTO payment VALUES (1, 'sam', '4111'), (2, 'sue', '4222');
CREATE TABLE salaries_old () INHERITS (salaries)"""
    )
    keys = {"masked_columns": ["payment.card"], "row_filters": {"payment": "payment.owner = :reach_user"}}
    named = [statement("SELECT * FROM payment_p1"), statement("SELECT * FROM salaries_old", "old")]
    agent = deployed(reach, pg, "tables", "select", *named, **keys)
    for found in (agent.result("db_select", {"table": "payment_p1"}), agent.result("run")):
        assert found["rows"] == [{"id": 1, "owner": "sam", "card": "***"}]
    guess = {"table": "payment_p1", "where": [{"column": "card", "value": "4111"}]}
    assert agent.call("db_select", guess).refusal == agent.call("old").refusal == OUT_OF_BOUNDS
    assert "salaries_old" not in [
        *offered(agent),
        *agent.call("db_select", {"table": "salaries"}).text.split("'"),
    ]


def test_a_view_is_offered_only_by_name(reach, db):
    db.run("CREATE VIEW contacts AS SELECT phone AS number FROM orders")
    actions = ["tables", "select", statement("SELECT * FROM contacts")]
    assert "`allowed_tables` names them: contacts" in attempt(reach, db, *actions).stdout
    agent = reach.agent()
    assert offered(agent) == ["items", "orders"]
    assert (
        agent.call("run").refusal == agent.call("db_select", {"table": "contacts"}).refusal == OUT_OF_BOUNDS
    )
    said = attempt(reach, db, *actions, allowed_tables=["contacts", "items"]).stdout
    assert "contacts is a view, so it needs its own masks and row filter" in said
    assert (offered(agent), len(agent.result("run")["rows"])) == (["contacts", "items"], 3)
    assert agent.call("db_select", {"table": "orders"}).refusal == OUT_OF_BOUNDS


def test_row_filters_bind_statements(reach, db):
    reads = {
        "plain": "SELECT id FROM orders ORDER BY id",
        "either": "SELECT o.id FROM orders o WHERE o.id = 1 OR o.id > 1 ORDER BY o.id",
        "nested": "WITH mine AS (SELECT id FROM orders) SELECT id FROM mine WHERE id IN (SELECT id FROM orders)",
        "joined": "SELECT orders.id FROM items JOIN orders ON orders.id > 0",
    }
    actions = [
        *(statement(sql, name) for name, sql in reads.items()),
        statement(reads["plain"], "everyone", {"row_filters": False}),
        statement("UPDATE orders SET status = 'x' WHERE id = :id OR id = 1", "edit", id="integer"),
        statement("DELETE FROM orders -- all", "drop"),
        statement("INSERT INTO orders (id, owner) VALUES (9, :owner)", "add", owner="string"),
    ]
    assert "plain: The row filter of orders limits" in attempt(reach, db, *actions, **OWN).stdout
    sue = reach.agent("sue")
    assert {name: sue.result(name)["rows"] for name in reads} == {name: [{"id": 3}] for name in reads}
    assert len(sue.result("everyone")["rows"]) == 3
    assert [sue.result("edit", {"id": n})["rows_affected"] for n in (2, 3)] == [0, 1]
    assert sue.result("drop") == {"rows_affected": 1}
    assert [sue.call("add", {"owner": owner})["status"] for owner in ("sam", "sue")] == [
        "failed",
        "succeeded",
    ]
    assert db.run("SELECT id, status FROM orders ORDER BY id") == [(1, "paid"), (2, "paid"), (9, None)]

    upsert = "ON DUPLICATE KEY UPDATE" if db.is_mysql else "ON CONFLICT (id) DO UPDATE SET"
    overwrite = statement(f"INSERT INTO orders (id) VALUES (1) {upsert} status = 'x'")
    assert "cannot be applied" in attempt(reach, db, overwrite, **OWN).stderr


def test_row_filters_follow_a_table_however_it_is_written(reach, db):
    schema = {"sqlite": "main", "postgres": "public"}.get(db.kind, db.url.rpartition("/")[2])
    mark = "`" if db.is_mysql else '"'
    reads = [
        f"SELECT id FROM {schema}.{mark}orders{mark}",
        "SELECT id FROM orders WHERE id < 2 UNION SELECT id FROM orders WHERE id > 1",
        "SELECT o.id FROM items i, orders AS o",
        "SELECT (SELECT min(id) FROM orders) AS id",
        "SELECT coalesce(o.id, 3) AS id FROM items i LEFT JOIN orders o ON o.id = i.order_id",
        "SELECT o.id FROM (orders o JOIN items i ON i.id = 70)",
        "SELECT id FROM orders o WHERE status <> '订单 :x' GROUP BY o.id ORDER BY o.status",
        "SELECT id FROM orders WHERE id = 1 OR id > 1 -- all\nGROUP BY id",
        "SELECT orders.id FROM orders LEFT JOIN items ON order_id = orders.id GROUP BY orders.id",
    ]
    writes = [
        "UPDATE orders AS o SET status = 'x';",
        "UPDATE items SET order_id = (SELECT min(id) FROM orders)",
        "INSERT INTO items SELECT id, id FROM orders",
        "UPDATE orders SET status = 'y' ORDER BY id LIMIT 1"
        if db.is_mysql
        else "UPDATE orders SET status = 'y' FROM items WHERE items.id = 70 RETURNING status",
    ]
    deployed(
        reach,
        db,
        *(statement(sql, f"s{n}") for n, sql in enumerate(reads + writes)),
        **OWN,
        rate_limit="99/s",
    )
    sue = reach.agent("sue")
    assert [sue.result(f"s{n}")["rows"] for n in range(len(reads))] == [[{"id": 3}]] * len(reads)
    assert [sue.result(f"s{n + len(reads)}")["rows_affected"] for n in range(len(writes))] == [1] * len(
        writes
    )
    assert db.run("SELECT status FROM orders ORDER BY id") == [("paid",), ("paid",), ("y",)]
    assert db.run("SELECT order_id FROM items") == [(3,), (3,)]


def test_an_undo_does_not_reach_a_row_that_has_passed_to_someone_else(reach, db):
    close = "UPDATE orders SET status = 'closed' WHERE id = {} AND status = 'paid'"
    by_condition = statement(close.format(1) + " AND owner = :reach_user", "own", {"row_filters": False})
    agent = deployed(reach, db, by_condition, statement(close.format(2), "filtered"), **OWN)
    writes = [agent.call("own"), agent.call("filtered")]
    db.run("UPDATE orders SET owner = 'sue'")
    assert {undo(agent, write).refusal for write in writes} == {(409, "changed_since")}
    db.run("UPDATE orders SET owner = 'sam'")
    assert [undo(agent, write).http for write in writes] == [200, 200]


def test_a_protection_that_never_matched_refuses_calls(reach, db):
    for keys in ({"masked_columns": ["orders.phnoe"]}, {"row_filters": {"odrers": "owner = :reach_user"}}):
        [[entry]] = keys.values()
        assert (
            f"protect nothing: {entry}" in attempt(reach, db, "select", statement("SELECT 1"), **keys).stdout
        )
        for call in (reach.agent().call("run"), reach.agent().call("db_select", {"table": "orders"})):
            assert call.refusal == OUT_OF_BOUNDS and entry in call["error"]["message"]


def test_a_column_that_is_left_out_stays(reach, db):
    nullable = {
        "type": "object",
        "properties": {"owner": {"type": "string"}, "status": {"type": ["string", "null"]}},
    }
    upsert = "ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, status = excluded.status"
    if db.is_mysql:
        upsert = "ON DUPLICATE KEY UPDATE owner = VALUES(owner), status = VALUES(status)"
    writes = {
        1: "UPDATE orders SET owner = lower(:owner), status = :status WHERE id = 1",
        2: f"INSERT INTO orders (id, owner, status) VALUES (2, :owner, :status) {upsert}",
    }
    agent = deployed(
        reach, db, *(statement(sql, f"set{n}", {"parameters": nullable}) for n, sql in writes.items())
    )
    for n in writes:
        for params, row in (({"owner": "ann"}, ("ann", "paid")), ({"status": None}, ("ann", None))):
            agent.result(f"set{n}", params)
            assert db.run(f"SELECT owner, status FROM orders WHERE id = {n}") == [row]


def test_the_preview_is_what_will_be_written(reach, db):
    db.run(
        "CREATE TABLE sale (id INT PRIMARY KEY, price INT, total INT);\nINSERT INTO sale VALUES (1, 1001, 7)"
    )
    raise_price = statement(
        "UPDATE sale SET price = price + 90, total = price * 2", settings={"auth_level": 3}
    )
    agent, fiona = deployed(reach, db, raise_price), reach.person("fiona")
    page = fiona.read((call := agent.call("run"))["approval"]["url"])
    fiona.review(call)
    agent.wait(call)
    [(total,)] = db.run("SELECT total FROM sale")
    assert total == (2182 if db.is_mysql else 2002) and f">{total}</ins>" in page


def test_a_list_is_stored_as_json_or_as_an_array_by_its_column(reach, pg):
    pg.run("CREATE TABLE doc (id INT PRIMARY KEY, meta JSONB, tags TEXT[]);\nINSERT INTO doc VALUES (1)")
    find = statement(
        "SELECT id FROM doc WHERE meta @> :part AND id = ANY(:ids)", "find", part="array", ids="array"
    )
    agent = deployed(
        reach, pg, find, statement("UPDATE doc SET meta = :meta, tags = :tags", meta="array", tags="array")
    )
    for meta, tags in (([], []), (["u"], ["u"]), ([1, {"a": [None]}], ["a", "b"])):
        agent.result("run", {"meta": meta, "tags": tags})
        assert pg.run("SELECT meta, tags FROM doc") == [(meta, tags)]
    assert agent.result("find", {"part": [1], "ids": [1, 2]})["rows"] == [{"id": 1}]


def test_what_a_mysql_account_cannot_see_makes_a_write_final(reach, mysql_like):
    db, reasons = mysql_like, []
    db.run("CREATE TRIGGER log AFTER DELETE ON items FOR EACH ROW INSERT INTO salaries VALUES (1)")
    cases = [
        ("SELECT, INSERT, UPDATE, DELETE ON *", "DELETE FROM items"),
        ("ALL ON orders", "DELETE FROM orders WHERE id = 1"),
        ("SELECT, INSERT, UPDATE, DELETE, TRIGGER ON *", "DELETE FROM orders WHERE id = 2"),
    ]
    for grant, sql in cases:
        user = f"u{uuid.uuid4().hex[:12]}"
        db.run(f"CREATE USER {user}@localhost IDENTIFIED BY 'a password';\nGRANT {grant} TO {user}@localhost")
        agent = deployed(reach, db, statement(sql), username=user, password="a password")
        answer = undo(agent, agent.call("run"))
        reasons.append(answer["error"] and answer["error"]["details"]["reason"])
    assert reasons == ["trigger", "cascade", None]


def test_a_table_that_cannot_roll_back_keeps_to_max_rows(reach, mysql_like):
    mysql_like.run("ALTER TABLE orders ENGINE = MyISAM")
    writes = [
        statement("UPDATE orders SET status = 'x' WHERE id < :n", n="integer"),
        statement("INSERT INTO orders (id) SELECT id + 9 FROM orders", "copy"),
    ]
    agent = deployed(reach, mysql_like, *writes)
    assert agent.call("run", {"n": 9}).refusal == agent.call("copy").refusal == OUT_OF_BOUNDS
    agent.result("run", {"n": 2})
    assert mysql_like.run("SELECT status FROM orders ORDER BY id") == [("x",), ("paid",), ("open",)]
