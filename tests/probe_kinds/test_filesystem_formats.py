"""Files as people and other programs save them."""

import re
import zipfile
from datetime import date

import openpyxl
import pytest

from harness.shared import call_page
from harness.shop import OPEN_TO_SUPPORT


def files(root, **keys):
    return {"id": "f", "type": "filesystem", "root": str(root), "read_only": False} | OPEN_TO_SUPPORT | keys


@pytest.fixture
def agent(reach, tmp_path):
    reach.apply(files(tmp_path, auth_level=1))
    return reach.agent()


@pytest.fixture
def read(agent, tmp_path):
    def read(name, content, **params):
        if isinstance(content, openpyxl.Workbook):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        answer = agent.call("f_read", {"path": name, **params})
        return answer["result"] if answer.http == 200 else answer["error"]["message"]

    return read


def book_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_an_encoding_is_named_and_never_guessed(agent, read, tmp_path):
    for encoding, text in {"big5": "訂單", "shift_jis": "注文", "cp1251": "Заказ", "gb18030": "订单"}.items():
        said = read("a.txt", text.encode(encoding))
        assert all(part in said for part in ("line 1 is not utf-8", "`encoding`", "gb18030 or cp1252"))
        assert read("a.txt", text.encode(encoding), encoding=encoding)["text"] == text
    write = {"path": "a.txt", "content": "谢谢"}
    assert agent.call("f_write", write).refusal[1] == "invalid_params"
    assert (tmp_path / "a.txt").read_text("gb18030") == "订单"
    agent.result("f_write", write | {"encoding": "gb18030"})
    assert (tmp_path / "a.txt").read_text("gb18030") == "谢谢"
    assert "cp1252" in agent.call("f_write", write | {"encoding": "cp1252"})["error"]["message"]
    assert "not UTF-16" in read("a.txt", "password", encoding="utf-16")
    for garbling in ("cp037", "utf-7", "zip", "nothing"):
        assert "Name an encoding" in read("a.txt", "password", encoding=garbling)


def test_apply_names_a_file_that_needs_an_encoding(reach, tmp_path):
    (tmp_path / "old.csv").write_bytes("订单".encode("gb18030"))
    for keys in ({}, {"encoding": "gb18030"}):
        reach.write(files(tmp_path, **keys))
        done = reach.attempt("apply")
        assert ("old.csv is not UTF-8 text" in done.stdout + done.stderr) == (not keys)


def test_another_encoding_is_no_way_round_a_mask(reach, tmp_path):
    (tmp_path / "a.csv").write_text("id,电话\n1,13812345678\n")
    reach.apply(files(tmp_path, result={"mask": ["电话"]}))
    answer = reach.agent().call("f_read", {"path": "a.csv", "encoding": "latin-1"})
    assert answer.http != 200 and "13812345678" not in answer.text


def test_a_write_keeps_the_mark_and_the_line_breaks(agent, tmp_path):
    for encoding, text in [
        ("utf-8", "\ufeffa,1\r\nb,2\r\n"),
        ("utf-16-be", "\ufeffa,1\r\nb,2"),
        ("utf-8", "a,1\rb,2\r"),
        ("utf-8", 'a,1\r\n"two\nlines",2\r\nc,3\r\n'),
        ("utf-8", "a,1\nb,2\n"),
    ]:
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        edited = agent.result("f_read", {"path": "a.txt"})["text"].replace("1", "7")
        for content in (edited, re.sub("\r\n?", "\n", edited)):
            agent.result("f_write", {"path": "a.txt", "content": content})
            assert (tmp_path / "a.txt").read_bytes() == text.replace("1", "7").encode(encoding)


def test_a_name_is_found_as_it_is_typed_and_gets_no_twin(agent, tmp_path):
    stored = {"Übersicht/é.txt": "U\u0308bersicht/e\u0301.txt", "9 AM.txt": "9\u202fAM.txt"}
    (tmp_path / "U\u0308bersicht").mkdir()
    for typed, name in stored.items():
        (tmp_path / name).write_text("old")
        assert agent.result("f_read", {"path": typed})["text"] == "old"
        agent.result("f_write", {"path": typed, "content": "new"})
        assert (tmp_path / name).read_text() == "new"
    (tmp_path / "Ann\u2019s.txt").write_text("old")
    for typed, named in {"Ann's.txt": r"Ann\u2019s.txt", "9 am.txt": r"9\u202fAM.txt"}.items():
        assert named in agent.call("f_write", {"path": typed, "content": "x"})["error"]["message"]
    assert len(list(tmp_path.rglob("*"))) == 4


def test_the_header_stays_or_is_asked_for(read):
    for content, columns in {
        "name,city\nAda,Leeds\nLee, Bo,York\nCy,Hull": "name city column_3",
        "name,city\nLee, Bo,York\nAda,Leeds": "name city column_3",
        "name,city\nAda,Leeds\n\nCy,Hull\nDi,Bath": "name city",
        ",Q1,Q2\nNorth,up,down\nSouth,up,up": "column_1 Q1 Q2",
        "region,2024,2025\nNorth,1,2\nSouth,3,4": "region 2024 2025",
        "key,value\nhost,example\nport,80": "key value",
        "name,sum\nAda,n/a\nBo,3\nCy,4": "name sum",
        "Made by:,Ann\nregion,2024,2025\nNorth,1,2": "region 2024 2025",
        "Made by,Ann\n\nname,city,team\nAda,Leeds,red": "name city team",
    }.items():
        assert read("a.csv", content)["columns"] == columns.split(), content
    for content in ("name,city\nAda,Leeds,x\nBo,York,y", "Made by,Ann\nname,sum\nAda,1\nBo,2"):
        assert "row 1 or row 2" in read("a.csv", content) and "header_row" in read("a.csv", content)
    table = [["name", "sum"], ["Ada", 1], ["Bo", 2]]
    found = read("a.xlsx", book_of(["Exported", date(2026, 12, 1), "by Ann"], *table))
    assert (found["columns"], found["above_header"]) == (["name", "sum"], ["Exported 2026-12-01 by Ann"])
    unclear = book_of(["Draft", "do not share", "ask Ann"], *table)
    assert "header_row" in read("a.xlsx", unclear)
    assert read("a.xlsx", unclear, header_row=2)["rows"][1] == {"name": "Bo", "sum": 2}


def test_a_quotation_mark_in_a_tsv_cell_is_text_unless_it_wraps_the_cell(read):
    content = 'item\tn\n"Acme" bolt\t1\n"open\t2\nnail 5"\t3\n"two\n""lines"""\t4\n"a\tb"\t5'
    items = [row["item"] for row in read("a.tsv", content)["rows"]]
    assert items == ['"Acme" bolt', '"open', 'nail 5"', 'two\n"lines"', "a\tb"]


def test_spaces_a_cover_sheet_and_a_total_do_not_mislead(read):
    assert read("a.csv", 'a , b,c\n x ," y ," ,5" nail \n')["rows"] == [
        {"a": "x", "b": " y ,", "c": '5" nail'}
    ]
    book = book_of(["Sales report"], ["Made by", "Ann"])
    sheet = book.create_sheet("Data")
    for row in (["name", "sum"], ["Total Oil", 5], ["Bo", 2], ["Total", 2]):
        sheet.append(row)
    found = read("a.xlsx", book)
    assert (found["sheet"], found["totals_at"]) == ("Data", [2]) and "`sheets`" in found["notice"]


SHOWN = [
    {"region": "North", "zip": "02134", "rate": "12.5%", "sum": "#DIV/0!"},
    {"region": "North", "zip": "021-0004", "rate": "7%", "sum": "=1+2"},
]


def test_cells_read_as_the_sheet_shows_them(read):
    book = book_of(["Title"], list(SHOWN[0]), ["North", 2134, 0.125, "#DIV/0!"], [None, 210004, 0.07, "=1+2"])
    for cell, code in {"B3": "00000", "B4": r"000\-0000", "C3": "0.0%", "C4": "0%"}.items():
        book.active[cell].number_format = code
    for cells in ("A1:D1", "A3:A4"):
        book.active.merge_cells(cells)
    book.active["XFD1048576"].number_format = "0%"
    found = read("a.xlsx", book)
    assert (found["rows"], found["above_header"]) == (SHOWN, ["Title"])
    book.active["XFD1048576"] = "stray"
    assert "XFD1048576" in read("a.xlsx", book)


def test_an_opendocument_sheet_reads_the_same(agent, tmp_path):
    def cell(text, kind="string", more=""):
        return (
            f'<table:table-cell office:value-type="{kind}" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    rows = [
        "".join(map(cell, SHOWN[0])),
        cell("North", more='table:number-rows-spanned="2"')
        + cell("02134", "float", 'office:value="2134"')
        + cell("13%", "percentage", 'office:value="0.125"')
        + cell("#DIV/0!", more='table:formula="of:=1/0" office:string-value=""'),
        "<table:covered-table-cell/>"
        + cell("021-0004", "float", 'office:value="210004"')
        + cell("7%", "percentage", 'office:value="0.07"')
        + '<table:table-cell table:formula="of:=1+2"/>',
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="S">{body}</table:table>'
            "</office:document-content>",
        )
    assert agent.result("f_read", {"path": "a.ods"})["rows"] == SHOWN


def test_the_model_and_the_approver_are_told_what_a_write_would_drop(reach, tmp_path):
    lines = [f"line {number} {'x' * 90}\n" for number in range(1, 1501)]  # too long for a snapshot's text
    (tmp_path / "a.txt").write_text("".join(lines))
    reach.apply(files(tmp_path, approvers=["group:finance"]))
    agent, approver = reach.agent(), reach.person("admin")
    part = agent.result("f_read", {"path": "a.txt"})
    assert "1000 of its 1500 lines" in part["notice"] and "delete the other 500" in part["notice"]
    assert "500 of its 1500" in agent.result("f_read", {"path": "a.txt", "offset": 1000})["notice"]
    assert "notice" not in agent.result("f_read", {"path": "a.txt", "limit": 1500})

    def page_for(content):
        call = agent.call("f_write", {"path": "a.txt", "content": content})
        return call, approver.read(f"/admin/approvals/approval/{call['approval']['id']}/change/")

    page = page_for(part["text"])[1]
    assert page.index("would lose 500 of its 1500 lines") < page.index('id="preview"')
    call, page = page_for("".join([line.upper() for line in lines[:600]] + lines[600:-1]))
    assert "Lines removed: 601. Lines added: 600." in page
    assert "-line 1500 " in page.partition("208 more lines of this diff are hidden")[2]
    assert reach.person("fiona").review(call).http < 300
    assert agent.wait(call)["status"] == "succeeded"
    assert "-line 1500 " in approver.read(call_page(call))
