"""The structured select across tables, on every engine."""

import random

import pytest

from harness.databases import Database, made, statement
from reach_platform.accounts.models import User

SHOP = """
CREATE TABLE person (id INTEGER PRIMARY KEY, owner VARCHAR(20), city VARCHAR(20), phone VARCHAR(20));
CREATE TABLE bill (id INTEGER PRIMARY KEY, person_id INTEGER, owner VARCHAR(20), total DECIMAL(10, 2), day DATE,
    FOREIGN KEY (person_id) REFERENCES person (id));
CREATE TABLE line (bill_id INTEGER NOT NULL, n INTEGER NOT NULL, price DECIMAL(10, 2), count INTEGER, PRIMARY KEY (bill_id, n),
    FOREIGN KEY (bill_id) REFERENCES bill (id));
CREATE TABLE note (id INTEGER PRIMARY KEY, bill_id INTEGER, n INTEGER, FOREIGN KEY (bill_id, n) REFERENCES line (bill_id, n));
INSERT INTO person VALUES (1, 'sam', 'Oslo', '111'), (2, 'sam', NULL, '222'), (3, 'sue', 'Oslo', '333'), (4, 'sam', 'Rome', NULL);
INSERT INTO bill VALUES (1, 1, 'sam', 0.1, '2027-01-01'), (2, 1, 'sue', 0.2, '2026-03-31'), (3, 2, 'sam', 7, '2026-04-01'),
    (4, 3, 'sam', NULL, NULL);
INSERT INTO line VALUES (1, 1, 0.1, 3), (1, 2, 0.2, 1), (2, 1, 5, 2), (3, 1, 1.5, 0);
INSERT INTO note VALUES (1, 1, 2)"""
BILLS = {"table": "person", "joins": [{"table": "bill"}]}


def total(function, column=None, **more):
    return {"function": function} | ({"column": column} if column else {}) | more


def rows_of(agent, **params):
    return [tuple(row.values()) for row in agent.result("db_select", params)["rows"]]


def refusal(agent, **params):
    call = agent.call("db_select", params)
    return call.http, call["error"] and call["error"]["message"]


@pytest.mark.system
def test_joins_totals_and_periods_come_out_alike(reach, db):
    db.run(SHOP)
    reach.apply(db.probe())
    agent, lines = (
        reach.agent(),
        {"table": "line", "joins": [{"table": "bill"}, {"table": "person", "as": "p"}]},
    )
    sums = [total("sum", of={"multiply": ["price", "count"]}, **{"as": "sum"}), total("count")]
    assert rows_of(agent, **lines, group_by=["p.city"], aggregates=sums) == [("Oslo", 10.5, 3), (None, 0, 1)]
    assert rows_of(
        agent, **BILLS, aggregates=[total("sum", "total", where=[{"column": "city", "value": "Oslo"}])]
    ) == [(0.3,)]
    thirds = [total("sum", of={"divide": ["n", "count"]}), total("avg", "count")]
    assert rows_of(agent, table="line", aggregates=thirds) == [(2.83333333333333, 1.5)]
    periods = [{"column": "day", "by": by} for by in ("hour", "day", "week", "month", "quarter", "year")]
    assert rows_of(
        agent, table="bill", columns=periods, where=[{"column": "day", "value": "2027-01-01"}]
    ) == [("2027-01-01T00", "2027-01-01", "2026-W53", "2027-01", "2027-Q1", "2027")]
    for direction, ids in (("asc", [1, 2, 3, 4]), ("desc", [3, 2, 1, 4])):
        order = [{"column": "total", "direction": direction}]
        assert rows_of(agent, table="bill", columns=["id"], order_by=order) == [(one,) for one in ids]
    largest = {"order_by": order, "top": {"n": 1, "per": ["person_id"]}}
    assert rows_of(agent, table="bill", columns=["id"], **largest) == [(2,), (3,), (4,)]
    left = {"table": "person", "joins": [{"table": "bill", "type": "left"}], "group_by": ["person.id"]}
    few = [{"column": "count_id", "op": "<", "value": 2}]
    assert rows_of(agent, **left, aggregates=[total("count", "bill.id")], having=few) == [
        (2, 1),
        (3, 1),
        (4, 0),
    ]
    assert rows_of(agent, table="note", joins=[{"table": "line"}], columns=["price"]) == [(0.2,)]
    noted = {"table": "bill", "where": [{"some": {"table": "line", "where": [{"some": {"table": "note"}}]}}]}
    either = [{"any": [{"some": noted}, {"none": {"table": "bill"}}]}]
    assert rows_of(agent, table="person", columns=["id"], where=either) == [(1,), (4,)]
    [note] = agent.result("db_tables", {"search": "note"})["tables"]
    link = {"columns": ["bill_id", "n"], "table": "line", "to": ["bill_id", "n"]}
    assert (note["key"], note["foreign_keys"]) == (["id"], [link])


def test_a_wrong_question_is_refused_with_the_way_to_ask(reach, tmp_path):
    (db := made("sqlite", f"sqlite:///{tmp_path}/shop.db")).run(SHOP)
    reach.apply(db.probe(masked_columns=["person.phone"]))
    agent, deep = reach.agent(), {"column": "id", "value": 1}
    for _ in range(10):
        deep = {"any": [deep]}
    for params, said in [
        ({"joins": [{"table": "line"}], "aggregates": [total("sum", "total")]}, "use `some`"),
        ({"joins": [{"table": "line"}], "aggregates": [total("count")]}, "count_distinct of bill.id"),
        ({"joins": [{"table": "person"}], "aggregates": [total("avg", "person.id")]}, "several of bill"),
        ({"joins": [{"table": "note"}]}, "It has foreign keys to: line"),
        ({"joins": [{"table": "person"}], "columns": ["id"]}, "bill.id or person.id"),
        ({"columns": ["person.city"]}, "Add person to `joins`"),
        ({"where": [{"column": "total", "value": "much"}]}, "give a number"),
        ({"where": [{"column": "day", "value": "March"}]}, "2025-03-01"),
        ({"aggregates": [total("sum", of={"times": [1, 2]})]}, "multiply"),
        ({"where": [deep]}, "Make it flatter"),
        ({"joins": [{"table": "person", "as": f"p{n}"} for n in range(9)]}, "joins"),
    ]:
        status, message = refusal(agent, table="bill", **params)
        assert status == 422 and said in message, message
    phone = {"column": "phone", "value": "111"}
    for params in [
        {"joins": [{"table": "person", "on": ["owner", "person.phone"]}]},
        {"joins": [{"table": "salaries", "on": ["id", "amount"]}]},
        {"where": [{"none": {"table": "salaries", "on": ["id", "amount"]}}]},
        {"where": [{"some": {"table": "person", "where": [phone]}}]},
        *(
            {"joins": [{"table": "person"}]} | more
            for more in (
                {"columns": [{"column": "phone", "as": "p"}]},
                {"columns": ["phone"], "order_by": [{"column": "phone"}]},
                {"order_by": [{"column": "total"}], "top": {"n": 1, "per": ["phone"]}},
                {"aggregates": [total("count", where=[phone])]},
                {"aggregates": [total("max", of={"add": ["phone", 1]})]},
            )
        ),
    ]:
        assert refusal(agent, table="bill", **params)[0] == 403, params
    both = {
        "joins": [{"table": "orders", "on": ["id", "orders.id"]}],
        "columns": ["orders.phone", "person.phone"],
    }
    assert rows_of(agent, table="person", **both)[0] == ("1380001", "***")


def random_question(pick):
    columns = {"person": ["id", "city"], "bill": ["id", "total", "owner"], "line": ["n", "price", "count"]}
    order = pick.choice([["person", "bill", "line"], ["line", "bill", "person"], ["bill", "line", "person"]])
    tables = order[: pick.randint(1, 3)]

    def column(among=tables):
        return f"{(table := pick.choice(among))}.{pick.choice(columns[table])}"

    def test(among=tables):
        return {"column": column(among)} | pick.choice(
            [{"op": "is_null"}, {"op": "not_null"}, {"op": "!=", "value": "1"}]
        )

    question = {
        "table": tables[0],
        "joins": [{"table": one, "type": pick.choice(["inner", "left"])} for one in tables[1:]],
    }
    question["where"] = [{"any": [test(), test()]}] * pick.randint(0, 1)
    for other in order[len(tables) :][:1]:
        question["where"] += [{pick.choice(["some", "none"]): {"table": other, "where": [test([other])]}}]
    if pick.random() < 0.5:
        return question | {"columns": [column(), column()]}
    return question | {
        "group_by": [column()],
        "aggregates": [total(pick.choice(["count", "count_distinct", "max"]), column())],
    }


@pytest.mark.system
def test_a_protected_database_answers_as_a_copy_of_what_the_user_may_see(reach, db, tmp_path):
    """The copy is SQLite, so the engines are held to one answer too."""
    db.run(SHOP)
    pick, agent, answered = random.Random(db.kind), None, 0
    conditions = {"person": "owner = {0}", "bill": "owner = {0} OR total > 5", "line": "n = 1"}
    for number in range(3):
        filtered = pick.sample(sorted(conditions), pick.randint(1, 3))
        (copy := Database("sqlite", f"sqlite:///{tmp_path}/copy{number}.db")).run(SHOP)
        for table in filtered:
            copy.run(f"DELETE FROM {table} WHERE NOT coalesce({conditions[table].format(repr('sam'))}, 0)")
        hidden = pick.choice(["person.city", "line.price", "bill.total"])
        copy.run("UPDATE {} SET {} = NULL".format(*hidden.split(".")))
        keys = {"masked_columns": [hidden], "denied_tables": []}
        filters = {table: conditions[table].format(":reach_user") for table in filtered}
        reach.apply(db.probe(row_filters=filters, **keys), copy.probe(id="copy", **keys))
        agent = agent or reach.agent()
        for _ in range(15):
            question = random_question(pick)
            ours, theirs = (agent.call(name, question) for name in ("db_select", "copy_select"))
            assert (ours.http, ours["result"]) == (theirs.http, theirs["result"]), (question, ours["error"])
            answered += ours.http == 200
    assert answered > 20


def test_a_filter_can_use_the_email_the_groups_and_the_reports(reach, tmp_path):
    (db := made("sqlite", f"sqlite:///{tmp_path}/shop.db")).run("CREATE TABLE who (name TEXT)")
    boss = reach.new_user("--group", "support", "--email", "boss@example.com")
    names = [boss, middle := reach.new_user(), reach.new_user(), "boss@example.com", "support"]
    for upper, lower in (names[:2], names[1:3]):
        User.objects.filter(username=lower).update(manager=User.objects.get(username=upper))
    db.run("INSERT INTO who VALUES " + ", ".join(f"('{name}')" for name in [*names, "sam", "finance"]))
    condition = "name IN (:reach_reports) OR name = :reach_email OR name IN (:reach_groups)"
    reach.apply(
        db.probe("select", statement("SELECT name FROM who"), row_filters={"who": condition}, cache_ttl="1h")
    )
    agent = reach.agent(boss)
    assert [name for (name,) in rows_of(agent, table="who")] == names
    assert [row["name"] for row in agent.result("run")["rows"]] == names
    User.objects.filter(username=middle).update(manager=None)
    assert len(rows_of(agent, table="who")) == 3


def test_postgresqls_odd_values_are_kept(reach, postgres):
    db = made("postgres", postgres.new_database())
    db.run(
        f"""ALTER DATABASE {db.url.rpartition("/")[2]} SET DateStyle = 'SQL, DMY';
        CREATE TYPE mood AS ENUM ('calm', 'busy');
        CREATE TABLE odd (id int PRIMARY KEY, until timestamptz, at timestamptz, a interval, b interval,
            r int4range, m mood[], n int);
        INSERT INTO odd VALUES (1, 'infinity', '2026-12-31 20:00Z', '1 month', '-90 minutes', '[1,)', '{{calm,busy}}', 0);
        COMMENT ON COLUMN odd.n IS 'A number';
        CREATE MATERIALIZED VIEW kept AS SELECT id FROM odd"""
    )
    keys = {"allowed_tables": ["odd", "kept"], "permissions": ["select", "update"], "writable": {"odd": "n"}}
    reach.apply(db.probe(auth_level=1, **keys))
    user = reach.new_user("--group", "support")
    User.objects.filter(username=user).update(time_zone="Asia/Shanghai")
    agent = reach.agent(user)
    [row] = rows_of(agent, table="odd")
    assert (row[1], row[2][:4], *row[3:7]) == (
        "infinity",
        "2026",
        "P1M",
        "-PT1H30M",
        "[1,)",
        ["calm", "busy"],
    )
    in_2027 = [{"column": "at", "op": ">=", "value": "2027-01-01"}]
    assert rows_of(agent, table="odd", columns=[{"column": "at", "by": "hour"}], where=in_2027) == [
        ("2027-01-01T04",)
    ]
    assert rows_of(agent, table="kept") == [(1,)] and "A number" in str(agent.result("db_tables"))
    assert agent.result("db_update", {"table": "odd", "rows": [{"id": 1, "n": 2}]}) == {"rows_affected": 1}


def test_mysqls_odd_values_are_kept(reach, mysql_like):
    (db := mysql_like).run(
        """CREATE TABLE odd (id int PRIMARY KEY, at TIMESTAMP NULL, t TIME, b BIT(1), j JSON);
        SET time_zone = '+00:00';
        INSERT INTO odd VALUES (1, '2026-07-01 03:30:00', '-01:30:00', 1, '{"a": [1]}');
        SET GLOBAL time_zone = '+08:00'"""
    )
    try:
        reach.apply(db.probe("select", statement("SELECT id FROM odd WHERE at = :at", at="string")))
        user = reach.new_user("--group", "support")
        reach.sql(f"UPDATE accounts_user SET time_zone = 'America/New_York' WHERE username = '{user}'")
        agent, document = reach.agent(user), {"a": [1]} if db.kind == "mysql" else '{"a": [1]}'
        same = [{"column": "at", "value": "2026-07-01T05:30:00+02:00"}]
        assert rows_of(agent, table="odd", where=same) == [
            (1, "2026-07-01T11:30:00+08:00", "-PT1H30M", 1, document)
        ]
        assert agent.result("run", {"at": "2026-07-01T03:30:00Z"})["rows"] == [{"id": 1}]
        hours = {"group_by": [{"column": "at", "by": "hour"}], "aggregates": [total("count")]}
        assert rows_of(agent, table="odd", **hours) == [("2026-06-30T23", 1)]
    finally:
        db.run("SET GLOBAL time_zone = 'SYSTEM'")
