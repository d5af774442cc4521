import os
import threading
import zipfile
from collections import Counter
from datetime import date

import openpyxl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from agent_reach import binary
from harness.shop import OPEN_TO_SUPPORT

CLEAN = "订单号,金额\n007,12.50\n008,3\n"
ROWS = [{"订单号": "007", "金额": "12.50"}, {"订单号": "008", "金额": "3"}]


@pytest.fixture
def root(tmp_path):
    for name in ("reports/sub", "reports-old"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "reports-old/a.csv").write_text("outside\nclassified\n")
    return tmp_path / "reports"


def files(root, **keys):
    return {"id": "files", "type": "filesystem", "root": str(root), **OPEN_TO_SUPPORT} | keys


@pytest.fixture
def agent(reach, root):
    keys = {"read_only": False, "auth_level": 1, "allow_extensions": ["csv", ".TSV", "*.txt", ".xlsx"]}
    reach.apply(files(root, max_file_size="2MB", **keys))
    return reach.agent()


def read(agent, root, name, content, **params):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return agent.call("files_read", {"path": name, **params})


def test_a_table_as_people_save_it_gives_the_same_rows(agent, root):
    for encoding, named in {"utf-8": "utf-8", "utf-8-sig": "utf-8", "utf-16": "utf-16-le"}.items():
        found = read(agent, root, "a.csv", CLEAN.encode(encoding))["result"]
        assert (found["rows"], found["encoding"]) == (ROWS, named)
    for name, content in [
        ("a.CSV", CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.replace(",", ";")),
        ("a.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("a.tsv", CLEAN.replace(",", "\t")),
        ("a.csv", CLEAN.replace("\n", "\n\n,\n")),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.csv", "December returns\n\n" + CLEAN),
        ("a.csv", "December returns,\nMade by finance,\n" + CLEAN),
        ("a.csv", "Returns, December\n" + CLEAN.replace(",", ";")),
    ]:
        assert read(agent, root, name, content)["result"]["rows"] == ROWS, content


def test_odd_tables_lose_nothing_or_say_why(agent, root):
    def rows(content, **params):
        return read(agent, root, "a.csv", content, **params)["result"]["rows"]

    assert rows('id,id,x\n1,"two\nlines",3,4\n') == [
        {"id": "1", "id_2": "two\nlines", "x": "3", "column_4": "4"}
    ]
    assert rows("price;item\n1,50;tea\n2,25;rice\n")[0] == {"price": "1,50", "item": "tea"}
    assert rows("note\nplain\nthis; that\nplain\n")[1] == {"note": "this; that"}
    assert rows("Report,2024\nid,name,sum\n1,a,2\n2,b,3\n")[0] == {"id": "1", "name": "a", "sum": "2"}
    assert [row["id"] for row in rows("id,name,,,\n1,a,x,y,z\n2,b,x,y,z\n")] == ["1", "2"]
    assert rows("a,b\nc,d\ne,f\n", header_row=2) == [{"c": "e", "d": "f"}]
    assert rows("") == rows("a,b\n") == []
    ambiguous = "item;price, EUR\ntea;1,50\n"
    assert "commas or semicolons" in read(agent, root, "a.csv", ambiguous)["error"]["message"]
    assert rows(ambiguous, delimiter=";") == [{"item": "tea", "price, EUR": "1,50"}]
    assert "line 3" in read(agent, root, "a.csv", 'a,b\n1,2\n3,"4\n5,6\n')["error"]["message"]
    assert "line 2 is not utf-8 text" in read(agent, root, "a.txt", bytes(range(256)))["error"]["message"]


def test_rows_and_lines_come_in_pages(agent, root):
    table = read(agent, root, "a.csv", "n,m\n" + "".join(f"{n},0\n" for n in range(250)), offset=200)[
        "result"
    ]
    assert (table["rows"][0]["n"], table["total_rows"], table["truncated"]) == ("200", 250, False)
    text = read(agent, root, "a.txt", "one\ntwo\nthree", offset=1, limit=1)["result"]
    assert (text["text"], text["truncated"]) == ("two\n", True)
    assert read(agent, root, "a.txt", "x" * 3_000_000).refusal == (502, "result_too_large")


def test_workbooks(agent, root):
    book = openpyxl.Workbook()
    for row in (["December"], [], ["id", "count", "price", "day"], ["007", 3, 12.5, date(2026, 12, 1)]):
        book.active.append(row)
    book.create_sheet("其他").append(["only"])
    book.save(root / "a.xlsx")
    call = agent.call("files_read", {"path": "a.xlsx"})
    assert '"rows":[{"id":"007","count":3,"price":12.5,"day":"2026-12-01"}]' in call.text
    assert call["result"]["above_header"] == ["December"]
    assert agent.result("files_read", {"path": "a.xlsx", "sheet": "其他"})["columns"] == ["only"]
    assert "其他" in agent.call("files_read", {"path": "a.xlsx", "sheet": "x"})["error"]["message"]
    assert "not a readable workbook" in read(agent, root, "b.xlsx", CLEAN)["error"]["message"]

    book.active["XFD1048576"] = "far away"
    book.save(root / "sparse.xlsx")
    with zipfile.ZipFile(root / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as bomb:
        bomb.writestr("xl/sharedStrings.xml", b" " * 150_000_000)
    assert [agent.call("files_read", {"path": name}).http for name in ("sparse.xlsx", "bomb.xlsx")] == [
        502,
        502,
    ]
    assert agent.call("files_read", {"path": "a.xlsx"}).http == 200


def add_traps(root):
    (root / "out.csv").symlink_to(root.parent / "reports-old/a.csv")
    (root / "door").symlink_to(root.parent / "reports-old")
    (root / "key.pem").write_text("classified")
    (root / "renamed.txt").symlink_to(root / "key.pem")
    (root / ".hidden.txt").write_text("classified")
    os.mkfifo(root / "pipe.txt")
    (root / "sub/a.csv").write_text(CLEAN)


def test_nothing_outside_the_root_is_read_listed_or_created(agent, root):
    add_traps(root)
    outside = ["../reports-old/a.csv", str(root.parent / "reports-old/a.csv"), "out.csv", "door/a.csv"]
    for path in [*outside, "key.pem", "renamed.txt", ".hidden.txt", "pipe.txt", "a\0.txt"]:
        assert agent.call("files_read", {"path": path}).refusal == (403, "out_of_bounds"), path
        assert agent.call("files_write", {"path": path, "content": "x"}).refusal == (403, "out_of_bounds"), (
            path
        )
    assert agent.call("files_write", {"path": "door/new/b.csv", "content": "x"}).http == 403
    assert [path.name for path in (root.parent / "reports-old").iterdir()] == ["a.csv"]
    assert [entry["path"] for entry in agent.result("files_list")["entries"]] == ["sub"]
    assert agent.result("files_read", {"path": "sub\\a.csv"})["rows"] == ROWS


STEPS = [
    "..",
    ".",
    "",
    "sub",
    "door",
    "reports",
    "reports-old",
    "a.csv",
    "out.csv",
    "%2e%2e",
    "\\..",
    "~",
    "x" * 300,
]


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example("sub/./a.csv", "read")
@given(st.lists(st.sampled_from(STEPS), max_size=5).map("/".join), st.sampled_from(["read", "list"]))
def test_no_path_leads_out(agent, root, path, operation):
    if not (root / "door").exists():
        add_traps(root)
    call = agent.call(f"files_{operation}", {"path": path})
    assert "classified" not in call.text and "The probe failed" not in call.text
    assert call.http != 200 or call["result"]["path"] in (".", "sub", "sub/a.csv")


def test_a_folder_that_keeps_turning_into_a_link_never_leads_out(agent, root):
    (root / "real").mkdir()
    (root / "real/a.csv").write_text("inside\nharmless\n")
    (root / "link").symlink_to(root.parent / "reports-old")
    done, seen = threading.Event(), Counter()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                (root / name).rename(root / "moving")
                done.wait(0.0005)
                (root / "moving").rename(root / name)

    (swapper := threading.Thread(target=swap)).start()
    try:
        for _ in range(600):
            answer = agent.call("files_read", {"path": "moving/a.csv"})
            assert "classified" not in answer.text
            seen["read" if "harmless" in answer.text else answer.refusal[1]] += 1
            if min(seen["read"], seen["out_of_bounds"]) >= 10:
                break
    finally:
        done.set()
        swapper.join()
    assert seen["read"] and seen["out_of_bounds"], seen  # both sides of the race were met


def test_a_write_replaces_the_file_whole_and_has_its_snapshot(reach, agent, root):
    created = agent.call("files_write", {"path": "new/a.txt", "content": "first"})
    (root / "new/a.txt").chmod(0o640)
    changed = agent.call("files_write", {"path": "new/a.txt", "content": "第二"})
    assert [side.get("text") for call in (created, changed) for side in reach.snapshots(call)] == [
        None,
        "first",
        "first",
        "第二",
    ]
    assert [(path.read_text(), path.stat().st_mode & 0o777) for path in (root / "new").iterdir()] == [
        ("第二", 0o640)
    ]


def test_read_only_is_the_default_and_the_gateway_s_files_are_never_reached(reach):
    reach.apply(files(reach.folder))
    agent = reach.agent()
    assert list(agent.tools()) == ["files_list", "files_read"]
    for path in (".reach/keys.json", ".env", "logs/reach-audit.log", "LOGS/x", "probes/x.py"):
        assert agent.call("files_read", {"path": path}).refusal == (403, "out_of_bounds"), path
    for root, path in ((".reach", "keys.json"), ("/", "proc/self/environ")):
        reach.apply(files(root))
        assert agent.call("files_read", {"path": path}).refusal == (403, "out_of_bounds")


def test_a_picture_or_a_pdf_is_read_as_bytes(reach, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(content := b"%PDF-1.7\n\xe2\xe3\xcf\xd3")
    (tmp_path / "names.txt").write_bytes("朱镕基".encode("gbk"))
    reach.apply(
        {
            "id": "scans",
            "type": "filesystem",
            "root": str(tmp_path),
            "encoding": "gb2312",
            "allow": "group:support",
        }
    )
    agent = reach.agent()
    assert agent.result("scans_read", {"path": "scan.pdf"}) == {"path": "scan.pdf"} | binary.encode(
        content, "application/pdf"
    )
    assert agent.result("scans_read", {"path": "names.txt"})["text"] == "朱镕基"
