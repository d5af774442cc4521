"""The database probe, against real PostgreSQL, MariaDB, MySQL and SQLite."""

import json
import re
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach import binary
from harness.databases import Database, made, statement
from harness.installation import descendants
from harness.programs import eventually
from harness.shared import call_page

pytestmark = pytest.mark.system


@pytest.fixture
def pg(postgres):
    return made("postgres", postgres.new_database())


def deployed(reach, *probes):
    reach.apply(*probes)
    return reach.agent()


def test_the_structured_select_filters_sorts_groups_and_says_when_it_cut(reach, db):
    agent = deployed(reach, db.probe(row_limit=2))
    assert [table["name"] for table in agent.result("db_tables")["tables"]] == ["items", "orders"]

    def select(**params):
        return agent.result("db_select", {"table": "ORDERS"} | params)

    def ids(column, op, *value):
        test = {"column": column, "op": op} | dict(zip(["value"], value, strict=False))
        return [row["id"] for row in select(where=[test])["rows"]]

    assert select(
        columns=["id", "phone"], order_by=[{"column": "amount", "direction": "desc"}], limit=50
    ) == {
        "columns": ["id", "phone"],
        "rows": [{"id": 2, "phone": "***"}, {"id": 1, "phone": "***"}],
        "truncated": True,
    }
    assert select(columns=["id"], offset=2) == {"columns": ["id"], "rows": [{"id": 3}], "truncated": False}
    assert (ids("amount", ">=", 10.5), ids("id", "in", [1, "3"]), ids("owner", "contains", "U")) == (
        [1, 2],
        [1, 3],
        [3],
    )
    assert ids("owner", "contains", "%") == ids("owner", "=", 0) == ids("owner", "=", "x' OR '1'='1") == []
    assert ids("status", "is_null") == []
    totals = [{"function": "count"}, {"function": "sum", "column": "amount"}]
    assert select(group_by=["owner"], aggregates=totals, order_by=[{"column": "sum_amount"}])["rows"] == [
        {"owner": "sue", "count": 1, "sum_amount": 5},
        {"owner": "sam", "count": 2, "sum_amount": 30.5},
    ]
    assert select(aggregates=totals[:1])["rows"] == [{"count": 3}]


def test_the_structured_select_keeps_to_its_bounds(reach, db):
    agent = deployed(reach, db.probe())
    for params in [
        *({"table": name} for name in ("salaries", "information_schema.tables", "sqlite_master", "pg_user")),
        {"where": [{"column": "PHONE", "op": "like", "value": "138%"}]},
        {"order_by": [{"column": "phone"}]},
        {"group_by": ["phone"]},
        {"aggregates": [{"function": "max", "column": "phone"}]},
    ]:
        assert agent.call("db_select", {"table": "orders"} | params).refusal == (403, "out_of_bounds"), params
    wrong = agent.call("db_select", {"table": "orders", "columns": ["amuont"]})
    assert (wrong.http, "Did you mean 'amount'?" in wrong["error"]["message"]) == (422, True)


NAMES = st.text(st.sampled_from("aZ 订\"'`%:;?.-()[]\\/*"), min_size=1, max_size=8).filter(
    lambda n: n == n.strip()
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(column=NAMES, other=NAMES)
def test_any_identifier_is_only_a_name(reach, db, column, other):
    if not reach.sql("SELECT 1 FROM probes_probe WHERE slug = 'db'"):
        db.agent = deployed(reach, db.probe())
    mark = "`" if db.is_mysql else '"'
    quoted = mark + column.replace(mark, mark * 2) + mark
    db.run(f"DROP TABLE IF EXISTS odd;\nCREATE TABLE odd ({quoted} INTEGER);\nINSERT INTO odd VALUES (7)")
    query = {"table": "odd", "where": [{"column": column, "value": 7}], "order_by": [{"column": column}]}
    assert db.agent.result("db_select", query)["rows"] == [{column: 7}]
    if other.casefold() != column.casefold():
        assert db.agent.call("db_select", {"table": "odd", "columns": [other]}).http == 422


def test_a_parameter_is_only_a_value(reach, db):
    agent = deployed(
        reach,
        db.probe(
            statement("SELECT id FROM orders WHERE owner = :who", who="string"),
            statement("SELECT 'a; delete :x 100%' AS said; -- fine", "control"),
            statement(
                "SELECT id FROM orders WHERE id IN (:ids) AND (:s IS NULL OR status = :s)",
                "some",
                ids="array",
                s="string",
            ),
            statement("SELECT * FROM orders WHERE owner = :reach_user ORDER BY id", "mine"),
            statement("SELECT o.id, i.id FROM orders o JOIN items i ON i.order_id = o.id", "joined"),
        ),
    )
    assert (
        agent.result("run", {"who": "1 OR 1=1"})["rows"]
        == agent.result("run", {"who": "' OR ''='"})["rows"]
        == []
    )
    assert agent.result("control")["rows"] == [{"said": "a; delete :x 100%"}]
    assert len(agent.result("some", {"ids": [1, 3]})["rows"]) == 2
    assert agent.result("some", {"ids": [1, 3], "s": "open"})["rows"] == [{"id": 3}]
    assert [(row["id"], row["phone"]) for row in agent.result("mine")["rows"]] == [(1, "***"), (2, "***")]
    assert [row["id"] for row in reach.agent("sue").result("mine")["rows"]] == [3]
    assert agent.call("mine", {"reach_user": "sue"}).http == 422
    assert agent.result("joined")["rows"] == [{"id": 1, "id_2": 70}]
    assert agent.call("run", {"who": "\0"}).http in (200, 502)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("COMMIT; DELETE FROM orders", "exactly one"),
        ("WITH d AS (DELETE FROM orders RETURNING id) SELECT * FROM d", "changes data"),
        ("DELETE FROM orders", "is a write"),
        ("SELECT id INTO copy FROM orders", "changes data"),
        ("DROP TABLE orders", "only SELECT"),
        ("SELECT (SELECT max(amount) FROM public.SALARIES)", "denied"),
        ("SELECT * FROM pg_shadow", "denied"),
        ("SELECT * FROM hr.people", "outside `allowed_schemas`"),
        ("SELECT query_to_xml('select * from salaries', true, true, '')", "reaches past"),
        ("SELECT id FROM orders WHERE id = :idd", "not a parameter"),
        ("SELECT id FROM orders WHERE phone LIKE '138%'", "masked"),
        ("SELECT phone AS p FROM orders", "masked"),
        ("SELECT id FROM orders ORDER BY phone", "masked"),
        ("SELECT * FROM orders ORDER BY 5", "masked"),
        ("SELECT row_to_json(o) FROM orders o", "masked"),
        ("SELECT to_json(o.*) FROM orders o", "masked"),
        ("SELECT e FROM orders AS o(a, b, c, d, e)", "masked"),
        ("SELECT 1, '', '', 1, '' UNION SELECT * FROM orders", "masked"),
    ],
)
def test_a_statement_out_of_bounds_is_refused_when_applied(reach, sql, said):
    entry = Database("postgres", "postgresql://127.0.0.1:9/x").probe(
        statement(sql, settings={"effect": "read"}), allowed_schemas=["public"]
    )
    done = reach.attempt("apply", reach.write(entry, name="applied.yaml"))
    assert done.returncode == 1
    assert said in done.stderr


def test_a_write_keeps_to_max_rows_and_has_its_snapshot(reach, db):
    close = "UPDATE orders SET status = 'closed', amount = amount + :extra WHERE status = :was"
    actions = [
        statement(close, extra="number", was="string"),
        statement("DELETE FROM items WHERE id = 70", "drop"),
    ]
    assert (
        "needs `update`"
        in reach.attempt("apply", reach.write(db.probe(*actions), name="applied.yaml")).stderr
    )
    agent = deployed(reach, db.probe(*actions, permissions=["update", "delete"]))

    too_many = agent.call("run", {"extra": 0, "was": "paid"})
    assert (too_many["status"], too_many["error"]["code"]) == ("failed", "out_of_bounds")
    call = agent.call("run", {"extra": 0.1, "was": "open"})
    assert call["result"] == {"rows_affected": 1}
    assert db.run("SELECT status FROM orders ORDER BY id") == [("paid",), ("paid",), ("closed",)]
    row = {"id": 3, "owner": "sue", "phone": "***"}
    assert [side["rows"] for side in reach.snapshots(call)] == [
        [row | {"status": "open", "amount": 5}],
        [row | {"status": "closed", "amount": 5.1}],
    ]
    assert [side["rows"] for side in reach.snapshots(agent.call("drop"))] == [[{"id": 70, "order_id": 1}], []]

    reach.person("admin").save(reach.page_of("probe", "db"), permissions="delete", _despite_dependents="on")
    assert agent.call("run", {"extra": 0, "was": "closed"}).refusal == (403, "out_of_bounds")


def test_a_refused_write_has_failed_and_a_slow_read_is_stopped(reach, db):
    forever = {
        "postgres": "SELECT pg_sleep(30)",
        "mariadb": "SELECT count(*) FROM seq_1_to_10000000000 WHERE seq % 7 = 9",
        "mysql": f"SELECT sum(t0.id * t29.id) FROM {', '.join(f'orders t{n}' for n in range(30))}",
        "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    }[db.kind]
    actions = [statement("INSERT INTO items VALUES (70, 2)"), statement(forever, "slow", {"timeout": 1})]
    agent = deployed(reach, db.probe(*actions, permissions=["select", "insert"]))
    assert agent.call("run")["status"] == "failed"
    assert agent.call("slow").refusal == (504, "timeout")
    if db.kind == "postgres":
        eventually(
            lambda: db.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == [], timeout=3
        )


def test_a_read_cannot_write_through_a_function(reach, pg):
    pg.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM items RETURNING 1'")
    call = deployed(reach, pg.probe(statement("SELECT wipe()"))).call("run")
    assert "read-only" in call["error"]["message"]
    assert pg.run("SELECT id FROM items") == [(70,)]


def test_schemas_bound_bare_names_too(reach, pg):
    pg.run("CREATE SCHEMA sales;\nCREATE TABLE sales.leads AS SELECT 1 AS id")
    actions = ["select", statement("SELECT id FROM leads"), statement("SELECT id FROM orders", "outside")]
    agent = deployed(reach, pg.probe(*actions, allowed_schemas=["sales"]))
    assert agent.result("run") == agent.result("db_select", {"table": "sales.leads"})
    assert [agent.call("outside").http, agent.call("db_select", {"table": "public.orders"}).http] == [
        502,
        403,
    ]


def test_values_are_exact_in_the_result_the_approval_and_the_log(reach, pg):
    uuid = "0b0e7a3c-5d0f-4b57-9a53-1c2f5a6b7c8d"
    pg.run(
        "CREATE TABLE exact (id bigint PRIMARY KEY, amount numeric, at timestamptz, ref uuid, raw bytea, doc jsonb);\n"
        f"INSERT INTO exact VALUES (9007199254740993, 0, '2026-01-02 03:04:05+08', '{uuid}', 'hi', '[0.12345678901234567891]');\n"
        f"ALTER DATABASE {pg.url.rpartition('/')[2]} SET timezone = 'Asia/Shanghai'"
    )
    update = statement("UPDATE exact SET amount = :amount WHERE id = :id", id="integer", amount="number")
    agent = deployed(reach, pg.probe("select", update | {"auth_level": 3}, permissions=["select", "update"]))
    numbers = ["9007199254740993", "12345678901234567.89"]
    call = agent.post(
        "/calls", f'{{"action": "run", "params": {{"id": {numbers[0]}, "amount": {numbers[1]}}}}}'
    )
    assert all(number in reach.person("fiona").read(call["approval"]["url"]) for number in numbers)
    reach.person("fiona").review(call)
    agent.wait(call)
    read = agent.call("db_select", {"table": "exact"})
    exact = [*numbers, "2026-01-02T03:04:05+08:00", uuid, "aGk=", "0.12345678901234567891"]
    for text in (
        read.text,
        reach.run("trace", "--request-id", read["id"]),
        reach.person("fiona").read(call_page(call)),
    ):
        assert [value for value in exact if value not in text] == []


def test_a_million_rows_are_cut_at_the_server(reach, db):
    numbers = {
        "postgres": "generate_series(1, 1000000) AS n(i)",
        "mariadb": "(SELECT seq AS i FROM seq_1_to_1000000) n",
        "mysql": f"(SELECT t0.id AS i FROM {', '.join(f'orders t{n}' for n in range(13))}) n",
        "sqlite": "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000000) SELECT i FROM n)",
    }[db.kind]
    db.run(f"CREATE VIEW big AS SELECT i, '{'x' * 300}' AS padding FROM {numbers}")
    agent = deployed(
        reach, db.probe("select", statement("SELECT * FROM big"), allowed_tables=["big", "items"])
    )

    def peak():
        statuses = [Path(f"/proc/{pid}/status") for pid in descendants(reach.processes[0].pid)]
        return sum(
            int(path.read_text().partition("VmHWM:")[2].split()[0]) for path in statuses if path.exists()
        )

    agent.result("db_select", {"table": "items"})
    before = peak()
    for found in (agent.result("run"), agent.result("db_select", {"table": "big"})):
        assert (len(found["rows"]), found["truncated"]) == (100, True)
    assert peak() - before < 30_000  # KB; the rows are 300 MB


def test_passwords_stay_hidden_and_personal_ones_never_fall_back(reach, mysql_like):
    db = mysql_like
    service, installation = f"service{time.time_ns()}", f"own{time.time_ns()}"
    for name in (service, installation):
        db.run(
            f"CREATE USER {name}@localhost IDENTIFIED BY 'p@ss/{name}';\nGRANT SELECT ON * TO {name}@localhost"
        )
    who = statement("SELECT current_user() AS name")
    override = {"name": "as_service", "permission_mode": "override", "override_reason": "nightly totals"}
    target = db.url.replace("root", f"{service}:p%40ss%2F{service}")
    agent = deployed(reach, db.probe(who, who | override, target=target, personal_credentials=True))

    assert agent.call("run").refusal == (403, "missing_credential")
    as_service = agent.call("as_service")
    assert as_service["result"]["rows"] == [{"name": f"{service}@localhost"}]
    assert reach.events_of(as_service)[0]["body"]["override_reason"] == "nightly totals"
    reach.person("sam").save(
        "/admin/probes/credential/", username=installation, password=f"p@ss/{installation}"
    )
    assert agent.result("run")["rows"] == [{"name": f"{installation}@localhost"}]
    assert reach.agent("sue").call("run").refusal == (403, "missing_credential")
    shown = [
        reach.run("test", "db"),
        str(reach.events()),
        reach.person("admin").read(reach.page_of("probe", "db")),
    ]
    shown += [
        str(reach.sql(f"SELECT * FROM probes_{table}"))
        for table in ("historicalprobe", "probe", "credential")
    ]
    assert not [text for text in shown if "p@ss" in text or "p%40ss" in text]


def test_revoking_closes_the_server_s_connections(reach, pg):
    deployed(reach, pg.probe()).result("db_tables")
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    assert pg.run(others)
    reach.run("revoke", "db")
    eventually(lambda: not pg.run(others))


def test_the_gateway_s_own_database_and_missing_files_are_refused(reach, tmp_path):
    agent = deployed(reach, Database("sqlite", "sqlite:///.reach/reach.sqlite3").probe())
    assert agent.call("db_tables").refusal == (403, "out_of_bounds")
    reach.apply(Database("sqlite", f"sqlite:///{tmp_path}/typo.db").probe())
    assert (reach.attempt("test", "db").returncode, list(tmp_path.iterdir())) == (1, [])


def test_bounds_that_match_nothing_are_reported(reach, db):
    reach.apply(
        db.probe(denied_tables=["Salaries", "wages"], masked_columns=["phone", "orders.phone", "order.phone"])
    )
    tested = reach.attempt("test", "db")
    assert tested.returncode == 1 and "protect nothing: wages, order.phone." in tested.stdout
    assert "Guard protects nothing" in reach.person("admin").read("/admin/")
    [scored] = json.loads(reach.run("scan", "--format", "json"))
    assert scored["grade"] != "A"


def test_commas_separate_masked_columns(reach, db):
    agent = deployed(reach, db.probe(masked_columns="phone, owner"))
    [row] = agent.result("db_select", {"table": "orders", "columns": ["owner", "phone"], "limit": 1})["rows"]
    assert row == {"owner": "***", "phone": "***"}


def test_a_mask_follows_its_table(reach, db):
    db.run(
        "CREATE TABLE staff (name VARCHAR(20), phone VARCHAR(20));\nINSERT INTO staff VALUES ('sam', '555')"
    )
    join = "FROM orders o JOIN staff s ON s.name = o.owner"
    mine = statement(f"SELECT o.id, s.phone {join} WHERE s.phone = :phone AND o.id = 1", phone="string")
    everything = statement(f"SELECT o.* {join} WHERE o.id = 1", "everything")
    agent = deployed(reach, db.probe(mine, everything))
    assert agent.result("run", {"phone": "555"})["rows"] == [{"id": 1, "phone": "555"}]
    assert agent.result("everything")["rows"][0]["phone"] == "***"
    for condition in ("o.phone = '1'", "phone = '1'", "EXISTS (SELECT 1 FROM items WHERE phone = '1')"):
        leaking = db.probe(statement(f"SELECT o.id {join} WHERE {condition}"))
        assert "is masked" in reach.attempt("apply", reach.write(leaking, name="applied.yaml")).stderr


def test_row_filters_bound_every_structured_select(reach, db):
    agent = deployed(
        reach, db.probe(row_filters={"Orders": "owner = :reach_user OR status LIKE '%:x' -- own"})
    )
    for user, ids in (("sam", [1, 2]), ("sue", [3])):
        agent = reach.agent(user)
        assert [row["id"] for row in agent.result("db_select", {"table": "orders"})["rows"]] == ids
        counted = agent.result("db_select", {"table": "orders", "aggregates": [{"function": "count"}]})
        assert counted["rows"] == [{"count": len(ids)}]
    assert (
        agent.result("db_select", {"table": "orders", "where": [{"column": "id", "value": 1}]})["rows"] == []
    )
    for wrong in ("1 = 0) OR (1 = 1", "owner = :name", "1; DELETE FROM orders"):
        manifest = reach.write(db.probe(row_filters={"orders": wrong}), name="applied.yaml")
        assert "row_filters.orders" in reach.attempt("apply", manifest).stderr


def test_a_write_that_matches_no_row_ends_at_once(reach, db):
    sql, least = "UPDATE orders SET status = 'paid' WHERE id = :id", {"min_rows": 1}
    actions = [
        statement(sql, "reviewed", least | {"auth_level": 3}, id="integer"),
        statement(sql, "direct", least, id="integer"),
        statement(sql, "lenient", id="integer"),
    ]
    agent = deployed(reach, db.probe(*actions, permissions=["update"]))
    assert {agent.call(name, {"id": 99}).refusal for name in ("reviewed", "direct")} == {
        (409, "too_few_rows")
    }
    assert "Nothing needs your decision" in reach.person("fiona").read("/admin/")
    assert agent.result("lenient", {"id": 99}) == {"rows_affected": 0}
    assert agent.result("direct", {"id": 1}) == {"rows_affected": 1}  # though the value stays the same


def test_a_masked_column_is_seen_to_change_and_never_shown(reach, db):
    change = statement("UPDATE orders SET phone = '1380002' WHERE id = 2", "same")
    swap = statement("UPDATE orders SET phone = '9990000' WHERE id = 1", settings={"auth_level": 3})
    agent, fiona = deployed(reach, db.probe(change, swap, permissions=["update"])), reach.person("fiona")
    call = agent.call("run")
    assert re.search(r"\*\*\*</del> → <ins[^>]*>\*\*\* \(changed\)", fiona.read(call["approval"]["url"]))
    db.run("UPDATE orders SET phone = '1770007' WHERE id = 1")
    fiona.review(call)
    eventually(lambda: agent.status(call) == "pending_approval")
    page = fiona.read(call["approval"]["url"])
    assert "did not run" in page and "rows[0].phone" in page
    fiona.review(agent.get(f"/calls/{call['id']}"))
    assert agent.wait(call)["status"] == "succeeded"
    trace = reach.run("trace", "--request-id", call["id"])
    assert "changed rows[0].phone: *** → *** (changed)" in trace
    assert "changed rows" not in reach.run("trace", "--request-id", agent.call("same")["id"])
    assert not re.search("1380001|1770007", page + trace + str(reach.sql("SELECT * FROM gateway_preview")))


def test_bytes_go_in_and_come_out_exactly(reach, db):
    db.run(f"CREATE TABLE files (content {'BYTEA' if db.kind == 'postgres' else 'BLOB'})")
    put, get = (
        statement("INSERT INTO files VALUES (:file)", "put", file="object"),
        statement("SELECT * FROM files"),
    )
    agent, file = (
        deployed(reach, db.probe(put, get, permissions=["select", "insert"])),
        binary.encode(bytes(range(256))),
    )
    agent.result("put", {"file": file})
    assert agent.result("run")["rows"] == [{"content": file}]


def test_a_mysql_password_may_be_chinese(reach, mysql_like):
    db = mysql_like
    db.run("CREATE USER li@localhost IDENTIFIED BY '密码镕123';\nGRANT SELECT ON *.* TO li@localhost")
    agent = deployed(reach, db.probe(username="li", password="密码镕123"))
    assert len(agent.result("db_select", {"table": "items"})["rows"]) == 1
