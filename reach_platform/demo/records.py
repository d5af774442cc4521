"""The demo's sample database, folder and custom probe."""

import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

_DATABASE = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, phone TEXT, tier TEXT, owner TEXT);
INSERT INTO customers VALUES
    (1, 'Li Na', 'Shanghai', '13800000001', 'gold', 'sam'),
    (2, 'Sam Okafor', 'Lagos', '13800000002', 'standard', 'sam'),
    (3, '张伟', '杭州', '13800000003', 'standard', 'fiona'),
    (4, 'Ana Silva', 'Porto', '13800000004', 'gold', 'fiona');
CREATE TABLE salaries (name TEXT, amount INTEGER);
"""


def make_records(folder: Path) -> None:
    with closing(sqlite3.connect(folder / "crm.sqlite3")) as database:
        database.executescript(_DATABASE)
    (folder / "reports").mkdir()
    (folder / "reports/returns.csv").write_text(
        "十二月退货\n\n订单号,金额\n007,12.50\n1002,149.50\n", "utf-8-sig"
    )
    (folder / "reports/notes.txt").write_text("Refunds over 500 need two approvers.\n")
    (folder / "probes").mkdir()
    example = files("reach_platform") / "cli/skeleton/probes/custom_probe.py.txt"
    shutil.copy(str(example), folder / "probes/custom_probe.py")
