"""Questions and changes in a database. PYTHONPATH=tests python -m benchmarks.questions Chinook_PostgreSql.sql"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any

import sqlalchemy as sa
import yaml
from tokenizers import Tokenizer

from agent_reach import exact_json
from benchmarks.measuring import milliseconds
from benchmarks.tables import table
from harness.blank import database_for
from harness.databases import Database
from harness.installation import Installation, descendants
from harness.programs import MariaDb, MySql, Postgres, program
from harness.shop import OPEN_TO_SUPPORT

ROWS, ROUNDS = 5_000_000, 5
BIG = f"""CREATE TABLE shop AS SELECT n AS id, 'region ' || n % 7 AS region FROM generate_series(1, 100) n;
ALTER TABLE shop ADD PRIMARY KEY (id);
CREATE TABLE sale AS SELECT n AS id, n % 100 + 1 AS shop_id, (n % 9973 / 100.0)::numeric(10, 2) AS price, n % 5 AS quantity,
    timestamp '2020-01-01' + n * interval '30 s' AS at, 'new' AS state FROM generate_series(1, {ROWS}) n;
ALTER TABLE sale ADD PRIMARY KEY (id), ADD FOREIGN KEY (shop_id) REFERENCES shop;
ANALYZE"""
QUESTION = {
    "table": "sale",
    "joins": [{"table": "shop"}],
    "group_by": ["region", {"column": "at", "by": "year"}],
    "aggregates": [{"function": "sum", "of": {"multiply": ["price", "quantity"]}}],
}
SAME = """SELECT region, to_char(at, 'YYYY'), sum(price * quantity)
    FROM sale JOIN shop ON shop.id = shop_id GROUP BY 1, 2 ORDER BY 1, 2"""


def copy_chinook(source: Database, copy: Database) -> None:
    drivers = {"postgresql:": "postgresql+psycopg:", "mysql:": "mysql+pymysql:"}
    ours, theirs = (
        sa.create_engine(re.sub("^\\w+:", lambda m: drivers.get(m[0], m[0]), db.url)) for db in (source, copy)
    )
    (tables := sa.MetaData()).reflect(ours)
    for column in (column for one in tables.tables.values() for column in one.columns):
        column.type = column.type.as_generic()
    tables.create_all(theirs)
    with ours.connect() as reading, theirs.begin() as writing:
        for one in tables.sorted_tables:
            writing.execute(one.insert(), [row._asdict() for row in reading.execute(one.select())])


def comparable(rows: Any) -> Counter[tuple[Any, ...]]:
    return Counter(
        tuple(round(Decimal(str(one)), 9) if isinstance(one, int | float | Decimal) else one for one in row)
        for row in rows
    )


def answers(site: Installation, databases: list[Database]) -> None:
    questions = yaml.safe_load(Path(__file__).with_name("chinook_questions.yaml").read_text())
    site.apply(
        *(
            {"id": db.kind, "type": "database", "target": db.url, "row_limit": 1000} | OPEN_TO_SUPPORT
            for db in databases
        )
    )
    agent, right = site.agent(), Counter[str]()
    for question in (one for one in questions if "call" in one):
        expected = comparable(databases[0].run(question["sql"]))
        for db in databases:
            call = agent.call(f"{db.kind}_select", question["call"])
            if call["result"] and comparable(row.values() for row in call["result"]["rows"]) == expected:
                right[db.kind] += 1
            else:
                print(db.kind, question["ask"], call["error"] or call["result"]["rows"][:3])
    table(["Engine", f"Of {len(questions)}, right in one call"], [*map(list, right.items())])
    tool = exact_json.dumps(agent.get("/tools", dialect="anthropic")["tools"][0])
    print("Tokens of the tool:", len(Tokenizer.from_pretrained("openai-community/gpt2").encode(tool)))


def megabytes(site: Installation) -> float:
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in descendants(site.processes[0].pid))
    return sum(int(size) for text in texts for size in re.findall(r"^Pss: +(\d+)", text, re.M)) / 1024


def speed(site: Installation, db: Database) -> None:
    db.run(BIG)
    keys = {"permissions": ["select", "update"], "writable": {"sale": ["state"]}, "timeout": "60s"}
    site.apply({"id": "big", "type": "database", "target": db.url} | OPEN_TO_SUPPORT | keys)
    agent, fiona = site.agent(), site.person("fiona")
    agent.result("big_select", {"table": "shop"})
    before = megabytes(site)

    def psql() -> float:
        command = [program("psql"), db.url, "-c", "\\timing", "-c", SAME]
        return float(re.findall(r"Time: ([\d.]+)", subprocess.check_output(command, text=True))[0])

    rounds = [(psql(), milliseconds(lambda: agent.result("big_select", QUESTION))) for _ in range(ROUNDS)]
    own, ours = map(median, zip(*rounds, strict=True))
    agent.result("big_select", {"table": "sale"})
    table(
        ["psql, ms", "The gateway", "Ratio", "MB before", "After"],
        [[own, ours, ours / own, before, megabytes(site)]],
    )

    def timed_change(params: dict[str, Any]) -> list[float]:
        call: dict[str, Any] = {}

        def approve() -> None:
            fiona.review(call)
            assert agent.wait(call)["result"] == {"rows_affected": 1000}

        asking = milliseconds(lambda: call.update(agent.call("big_update", {"table": "sale"} | params)))
        page, running = milliseconds(lambda: fiona.read(call["approval"]["url"])), milliseconds(approve)
        undo = milliseconds(lambda: call.update(agent.post(f"/calls/{call['id']}/undo", {})))
        return [asking, page, running, undo, milliseconds(approve)]

    changes = {
        "set": {"set": {"state": "paid"}, "where": [{"column": "id", "op": "<=", "value": 1000}]},
        "rows": {"rows": [{"id": number, "state": f"s{number}"} for number in range(1, 1001)]},
    }
    rows = [
        [name, *map(median, zip(*(timed_change(params) for _ in range(3)), strict=True))]
        for name, params in changes.items()
    ]
    table(["1,000 rows", "Previewed, ms", "Its page", "Run", "Undo previewed", "Undone"], rows)


if __name__ == "__main__":
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = {"postgres": Postgres(), "mariadb": MariaDb(), "mysql": MySql()}
        for server in servers.values():
            stack.callback(server.remove)
        databases = [Database(kind, server.new_database()) for kind, server in servers.items()]
        databases.append(Database("sqlite", f"sqlite:///{home}/chinook.db"))
        script = Path(sys.argv[1]).read_text().partition("\\c chinook;")[2]
        subprocess.run([program("psql"), "-q", databases[0].url], input=script, text=True, check=True)
        for database in databases[1:]:
            copy_chinook(databases[0], database)
        stack.callback((site := Installation(home, **database_for(home, servers["postgres"]))).stop)
        site.add_user("sam", "--group", "support")
        site.add_user("fiona", "--group", "finance")
        site.serve()
        answers(site, databases)
        speed(site, Database("postgres", servers["postgres"].new_database()))
