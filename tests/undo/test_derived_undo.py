"""Undoing database and file writes, with no configuration."""

import random
import uuid

import psycopg
import pytest

from harness.clients import Agent
from harness.databases import made, statement
from harness.installation import Installation
from harness.shop import OPEN_TO_SUPPORT

EVERYTHING = {"permissions": ["select", "insert", "update", "delete"]}
COLUMNS = {
    "sqlite": "note TEXT, data BLOB, amount, ratio REAL, at TEXT, twice INT GENERATED ALWAYS AS (n * 2)",
    "postgres": "note TEXT, data BYTEA, amount NUMERIC, ratio REAL, at TIMESTAMPTZ, twice INT GENERATED ALWAYS AS (n * 2) STORED",
    "mariadb": "note TEXT, data BLOB, amount DECIMAL(40, 20), ratio FLOAT, "
    "at TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6), twice INT AS (n * 2)",
}
BYTES = {"sqlite": "x'00ff80'", "postgres": "'\\x00ff80'", "mariadb": "x'00ff80'"}
COLUMNS["mysql"], BYTES["mysql"] = COLUMNS["mariadb"], BYTES["mariadb"]
LONG = 2**62 + 1
UNDOES_INSERTS = pytest.mark.parametrize("db", ["sqlite", "postgres", "mariadb"], indirect=True)


def undo(agent, call):
    return agent.post(f"/calls/{call['id']}/undo", {})


def deployed(reach, db, *actions, **keys):
    reach.apply(db.probe(*actions, **EVERYTHING | keys))
    return reach.agent()


def orders(db):
    return db.run("SELECT * FROM orders ORDER BY id")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_writes_all_undone_leave_the_table_as_it_began(reach, db, seed):
    db.run(
        f"CREATE TABLE t (id BIGINT, part VARCHAR(9), n INT, phone VARCHAR(20), {COLUMNS[db.kind]}, PRIMARY KEY (id, part))"
    )
    odd = "CAST(x'ff41' AS TEXT)" if db.kind == "sqlite" else "'100%'"
    db.run(
        f"""INSERT INTO t (id, part, n, phone, note, data, amount, ratio, at) VALUES
        ({LONG}, 'a', 1, '138', 'one\r\ntwo ', {BYTES[db.kind]}, 12345678901234567890.123456789010,
        1.2345678, '2024-05-15 15:00:00.123456'),
        ({LONG + 1}, 'a', 2, NULL, {odd}, NULL, 0.10, NULL, NULL), (3, '三', NULL, '', '', '', NULL, 1e-30, NULL)"""
    )
    many, number = {"max_rows": 50}, {"n": "integer"}
    actions = [
        statement(
            "INSERT INTO t (id, part, n) VALUES (:n, 'x', :n), (:n, 'y', 0); -- two", "add", many, **number
        ),
        statement(
            "UPDATE t SET n = :n, note = NULL, phone = '0' WHERE id % 2 = :n % 2",
            "edit",
            many,
            **number,
        ),
        statement(
            "UPDATE t AS x SET amount = :n, data = NULL, ratio = 2 WHERE x.part = 'a'",
            "price",
            many,
            **number,
        ),
        statement("DELETE FROM t WHERE id % 3 = :n % 3", "drop", many, **number),
    ]
    agent, chance = deployed(reach, db, *actions, masked_columns=["t.phone"]), random.Random(seed)
    exactly = {
        "sqlite": "id, part, n, phone, hex(note), typeof(note), data, amount, ratio, at",
        "postgres": "CAST(t AS text)",
    }
    listing = f"SELECT {exactly.get(db.kind, '*, ratio + 0e0')} FROM t ORDER BY id, part"
    began = db.run(listing)
    names = ["edit", "price", "drop"] if db.kind == "mysql" else ["add", "edit", "price", "drop"]
    calls = [agent.call(chance.choice(names), {"n": n}) for n in chance.sample(range(10, 99), 12)]
    assert {call["status"] for call in calls} == {"succeeded"} and db.run(listing) != began
    for call in reversed(calls):
        answer = undo(agent, call)
        assert answer.http == 200 or answer["error"]["details"] == {"reason": "nothing_changed"}, answer
    assert repr(db.run(listing)) == repr(began)


def test_only_a_change_to_what_was_written_is_a_conflict(reach, db):
    action = statement(
        "UPDATE orders SET status = 'void', phone = NULL WHERE id = 1", settings={"auth_level": 3}
    )
    agent, fiona = deployed(reach, db, action), reach.person("fiona")
    write = agent.call("run")
    assert "This can be undone." in fiona.read(write["approval"]["url"])
    fiona.review(write)
    agent.wait(write)
    db.run("UPDATE orders SET status = 'open' WHERE id = 1")
    assert undo(agent, write).refusal == (409, "changed_since")
    db.run("UPDATE orders SET status = 'void' WHERE id = 1")
    waiting = undo(agent, write)
    page = fiona.read(waiting["approval"]["url"])
    assert '<ins class="new">paid</ins>' in page and "1380001" not in page
    db.run("UPDATE orders SET phone = '139' WHERE id = 1")
    fiona.review(waiting)
    ended = agent.wait(waiting)
    assert (ended["status"], ended["error"]["code"]) == ("denied", "changed_since")

    db.run("UPDATE orders SET phone = NULL WHERE id = 1")
    waiting = undo(agent, write)
    db.run("UPDATE orders SET owner = 'sue' WHERE id = 1")
    fiona.review(waiting)
    assert agent.wait(waiting)["status"] == "succeeded"
    assert db.run("SELECT owner, status, phone FROM orders WHERE id = 1") == [("sue", "paid", "1380001")]


@UNDOES_INSERTS
def test_an_insert_keeps_its_own_result_and_is_not_undone_from_under_a_new_child(reach, db):
    db.run(
        "CREATE TABLE notes (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE)"
    )
    add = statement("INSERT INTO orders (id, owner, phone) VALUES (9, 'sam', '137') RETURNING id, phone")
    agent, before = deployed(reach, db, add, permissions=["insert"]), orders(db)
    write = agent.call("run")
    assert write["result"]["rows"] == [{"id": 9, "phone": "***"}]
    db.run("INSERT INTO notes VALUES (1, 9)")
    assert undo(agent, write).refusal == (409, "changed_since")
    db.run("DELETE FROM notes")
    assert (undo(agent, write).http, orders(db)) == (200, before)


def test_a_deleted_row_is_not_put_back_over_a_new_one(reach, db):
    db.run("CREATE UNIQUE INDEX one_each ON orders (phone)")
    write = (agent := deployed(reach, db, statement("DELETE FROM orders WHERE id = 2"))).call("run")
    for taken in ("(2, NULL)", "(8, '1380002')"):
        db.run(f"DELETE FROM orders WHERE id = 2;\nINSERT INTO orders (id, phone) VALUES {taken}")
        assert undo(agent, write).refusal == (409, "changed_since")


TRIGGERS = {
    "sqlite": "CREATE TRIGGER log AFTER UPDATE ON items BEGIN INSERT INTO salaries VALUES (1); END",
    "mariadb": "CREATE TRIGGER log AFTER UPDATE ON items FOR EACH ROW INSERT INTO salaries VALUES (1)",
    "postgres": "CREATE TRIGGER log BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
}
TRIGGERS["mysql"] = TRIGGERS["mariadb"]


def test_a_write_that_cannot_be_undone_whole_says_so_before_and_after(reach, db):
    db.run(
        f"""CREATE TABLE notes (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE);
INSERT INTO notes VALUES (1, 1);
CREATE TABLE heap (n INT);
{TRIGGERS[db.kind]}"""
    )
    upsert = "ON DUPLICATE KEY UPDATE" if db.is_mysql else "ON CONFLICT (id) DO UPDATE SET"
    writes = {
        "cascade": "DELETE FROM orders WHERE id = 1",
        "trigger": "UPDATE items SET order_id = 2",
        "table": "INSERT INTO heap VALUES (1)",
        "key_changed": "UPDATE orders SET id = 30 WHERE id = 3",
        "statement": f"INSERT INTO orders (id) VALUES (2) {upsert} status = 'x'",
        "switched_off": "UPDATE orders SET status = 'y' WHERE id = 2",
    }
    actions = [statement(sql, name, {"auth_level": 3}) for name, sql in writes.items()]
    actions[-1]["undo"] = False
    agent = deployed(reach, db, *actions, statement("DELETE FROM orders WHERE id = 2", "childless"))
    for name in writes:
        call = agent.call(name)
        assert "This cannot be undone." in reach.person("fiona").read(call["approval"]["url"]), name
        reach.person("fiona").review(call)
        ended = agent.wait(call)
        assert (ended["status"], ended["undoable"], undo(agent, call)["error"]["details"]) == (
            "succeeded",
            False,
            {"reason": name},
        )
    assert undo(agent, agent.call("childless")).http == 200


def test_an_undo_is_not_judged_as_the_same_write_again(reach, db):
    left = {"left": {"action": "left", "params": {}}}
    pay = statement(
        "UPDATE orders SET amount = amount - :n WHERE id = 2", "pay", {"facts": left}, n="integer"
    )
    capped = {
        "id": "cap",
        "actions": ["pay"],
        "total": {"sum": "params.n", "window": "1h"},
        "when": "total > 20",
        "then": "deny",
    }
    reach.write_policy(
        capped,
        {"id": "covered", "actions": ["pay"], "when": "params.n > facts.left.rows[0].amount", "then": "deny"},
    )
    agent = deployed(reach, db, pay, statement("SELECT amount FROM orders WHERE id = 2", "left"))
    waiting = undo(agent, agent.call("pay", {"n": 15}))
    reach.person("fiona").review(waiting)
    assert (agent.wait(waiting)["status"], agent.call("pay", {"n": 5}).http) == ("succeeded", 200)


@UNDOES_INSERTS
def test_more_rows_than_an_answer_holds_are_undone(reach, db):
    db.run("CREATE TABLE wide (id INT PRIMARY KEY, note TEXT)")
    add = statement("INSERT INTO wide SELECT id, :note FROM orders", settings={"max_rows": 3}, note="string")
    agent = deployed(reach, db, add, max_result_size="20KB")
    assert (undo(agent, agent.call("run", {"note": "x" * 9000})).http, db.run("SELECT * FROM wide")) == (
        200,
        [],
    )


def test_postgresql_rows_that_security_hides_and_locks_that_others_hold(reach, postgres):
    db, role = made("postgres", postgres.new_database()), f"r{uuid.uuid4().hex}"
    db.run(
        f"""CREATE TABLE notes (id INT PRIMARY KEY, o INT REFERENCES orders ON DELETE CASCADE);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE ROLE {role} LOGIN;
GRANT ALL ON orders, notes TO {role}"""
    )
    add, edit = (
        statement("INSERT INTO orders (id) VALUES (9)", "add"),
        statement("UPDATE orders SET status = 'x' WHERE id = 1", "edit"),
    )
    agent = deployed(reach, db, add, edit, username=role, timeout="3s")
    assert undo(agent, agent.call("add"))["error"]["details"] == {"reason": "cascade"}
    with psycopg.connect(db.url) as other:
        other.execute("INSERT INTO notes VALUES (1, 1)")
        assert undo(agent, agent.call("edit")).http == 200


def test_mariadb_foreign_keys_that_an_account_half_sees_and_tables_without_savepoints(reach, mariadb):
    db, user = made("mariadb", mariadb.new_database()), f"u{uuid.uuid4().hex[:12]}"
    db.run(
        f"""CREATE TABLE notes (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE);
CREATE TABLE incoming ENGINE = Aria SELECT 9 AS id;
CREATE USER {user} IDENTIFIED BY 'a password';
GRANT SELECT, INSERT, UPDATE, DELETE ON orders TO {user};
GRANT SELECT ON notes TO {user};
GRANT SELECT ON incoming TO {user}"""
    )
    agent = deployed(
        reach,
        db,
        statement("INSERT INTO orders (id) SELECT id FROM incoming"),
        username=user,
        password="a password",
    )
    write = agent.call("run")
    db.run("INSERT INTO notes VALUES (1, 9)")
    assert (write["status"], undo(agent, write).http, db.run("SELECT id FROM notes")) == (
        "succeeded",
        409,
        [(1,)],
    )


def test_rows_are_not_put_back_into_another_database(reach, db, tmp_path):
    action = statement("DELETE FROM orders WHERE id = 2")
    write = (agent := deployed(reach, db, action)).call("run")
    other = made("sqlite", f"sqlite:///{tmp_path}/other.db")
    other.run("DELETE FROM orders WHERE id = 2")
    deployed(reach, other, action)
    assert (undo(agent, write).refusal, len(orders(other))) == ((409, "not_undoable"), 2)


def test_a_file_comes_back_to_the_byte_and_a_new_one_goes(reach, tmp_path):
    (old := tmp_path / "notes.txt").write_bytes(content := b"\xef\xbb\xbfone\r\n\xd6\xd0\xff\rtwo")
    old.chmod(0o640)
    reach.apply(
        {"id": "f", "type": "filesystem", "root": str(tmp_path), "read_only": False, "auth_level": 1}
        | OPEN_TO_SUPPORT
    )
    agent = reach.agent()
    first, second, new = (
        agent.call("f_write", {"path": path, "content": text})
        for path, text in [("notes.txt", "a"), ("notes.txt", "b"), ("x/y/new.txt", "c")]
    )
    assert undo(agent, first).refusal == (409, "changed_since")
    assert [undo(agent, call).http for call in (new, second, first)] == [200] * 3
    assert ([*tmp_path.iterdir()], old.read_bytes(), old.stat().st_mode & 0o777) == ([old], content, 0o640)


def test_what_is_kept_survives_a_backup_and_new_keys(installation, tmp_path, request):
    db = made("sqlite", f"sqlite:///{tmp_path}/shop.db")
    installation.variables |= {
        "REACH_ENCRYPTION_KEYS": "the old key " * 4,
        "REACH_SECRET_KEY": "a secret key " * 4,
    }
    installation.add_user("sam", "--group", "support")
    installation.write(db.probe(statement("DELETE FROM orders WHERE id = 2"), **EVERYTHING))
    installation.serve()
    before, agent = orders(db), installation.agent()
    write = agent.call("run")
    installation.stop()
    installation.variables["REACH_ENCRYPTION_KEYS"] = f"{'the new key ' * 4},{'the old key ' * 4}"
    installation.run("reseal")
    installation.run("backup", "saved")

    keys = {"REACH_ENCRYPTION_KEYS": "the new key " * 4, "REACH_SECRET_KEY": "a secret key " * 4}
    restored = Installation(tmp_path / "restored", **keys)
    if "DATABASE_URL" in installation.variables:
        restored.variables["DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    request.addfinalizer(restored.stop)
    restored.run("restore", str(installation.folder / "saved"))
    restored.serve()
    assert (undo(Agent(restored.url, agent.key), write).http, orders(db)) == (200, before)
