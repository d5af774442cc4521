"""Importing people, and disabling them."""

import io
import re
import uuid

import openpyxl
import pytest

from harness.clients import Person
from harness.shop import ORDER, shop

ROWS = [["Username", "Full name", "Department", "Groups"], ["{}", "张三", "财务部", "support"]]


def text(separator=",", end="\n", title=""):
    return title + "".join(separator.join(row) + end for row in ROWS)


def workbook(name):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in [["Staff list"], [], *ROWS]:
        book.active.append([cell.format(name) for cell in row])
    book.save(saved)
    return saved.getvalue()


FILES = {
    "clean.csv": lambda name: text().format(name).encode(),
    "windows.CSV": lambda name: text(";", "\r\n\r\n", "Staff list\r\n").format(name).encode("utf-8-sig"),
    "unicode.txt": lambda name: text("\t").format(name).encode("utf-16"),
    "book.xlsx": workbook,
}


def stored(reach, name):
    return reach.sql(
        "SELECT display_name, d.name FROM accounts_user LEFT JOIN accounts_department d "
        f"ON d.id = department_id WHERE username = '{name}'"
    )


@pytest.mark.parametrize("file", FILES)
def test_an_export_reads_the_same_however_it_was_saved(reach, target, tmp_path, file):
    name = f"u{uuid.uuid4().hex[:8]}"
    (path := tmp_path / file).write_bytes(FILES[file](name))
    assert "Added 1, updated 0" in reach.run("user", "import", str(path))
    assert stored(reach, name) == [("张三", "财务部")]
    assert "Added 0, updated 0" in reach.run("user", "import", str(path))
    reach.apply(shop(target))
    assert reach.agent(name).call("get_order", ORDER).http == 200


def test_a_faulty_row_is_named_and_nobody_is_imported(reach):
    content = b"username,email\nfine-one,a@example.com\nbad one,b@example.com\nother,not-an-address\n"
    page = reach.person("admin").upload("/admin/accounts/user/import/", "staff.csv", content)
    assert all(said in page for said in ("Row 3: username", "Row 4: email", "Nobody was imported"))
    assert stored(reach, "fine-one") == []


def test_only_an_admin_imports_and_a_file_gives_no_role(reach):
    name = f"u{uuid.uuid4().hex[:8]}"
    upload = ("/admin/accounts/user/import/", "staff.csv", f"username,is_superuser\n{name},1\n".encode())
    reach.person("audrey").upload(*upload)
    assert stored(reach, name) == []
    preview = reach.person("admin").upload(*upload)
    assert "Ignored column: is_superuser" in preview and f"+ {name}" in preview and stored(reach, name) == []
    reach.person("admin").post(upload[0], rows=re.search(r'name="rows" value="(.*?)"', preview)[1])
    assert not reach.sql(f"SELECT is_superuser FROM accounts_user WHERE username = '{name}'")[0][0]


def test_disabling_a_person_ends_their_keys_and_sessions_for_good(reach, target):
    reach.apply(shop(target))
    name, admin = reach.new_user("--group", "support"), reach.person("admin")
    agent, person, page = reach.agent(name), Person(reach.url, name), reach.page_of("user", name)
    admin.post(f"{page}../do/stop/")
    admin.save(page, is_active="on")
    assert agent.call("get_order", ORDER).http == 401
    assert person.get("/admin/").url.path == "/admin/login/"


def test_look_alike_names_become_one_and_a_preview_comes_first(reach, tmp_path):
    tag, (old, boss) = (
        uuid.uuid4().hex[:6],
        (reach.new_user(), reach.new_user("--department", "Depot", "--head")),
    )
    reach.run("user", "disable", old)
    rows = [
        "Username,First Name,Last Name,Work Email,Department,Groups,Language,Head",
        f"a{tag},Ada,King,a@example.com,Caf\u00e9{tag},Finance,English,",
        f"b{tag},三,张,,cafe\u0301{tag},Ｆinance;Ops{tag},中文,yes",
        f"{boss},,,,,,,no",
        f"{old},Old,,,,,,",
        "Admin,Temp,Worker,temp@example.com,,,,",
    ]
    (path := tmp_path / "staff.csv").write_text("\n".join(rows))
    preview = reach.attempt("user", "import", str(path), "--dry-run")
    assert (
        f"+ a{tag}" in preview.stdout
        and f"~ {boss}: head yes → no" in preview.stdout
        and not stored(reach, f"a{tag}")
    )
    done = reach.attempt("user", "import", str(path))
    assert preview.stderr == done.stderr and done.stderr.splitlines() == [
        f"{old} is disabled, and stays so.",
        "Admin was left out: it may not be the same person as admin, who has a role.",
        f"New group: Ops{tag}",
        f"New department: Café{tag}",
    ]
    assert stored(reach, f"a{tag}") + stored(reach, f"b{tag}") == [
        ("Ada King", f"Café{tag}"),
        ("张三", f"Café{tag}"),
    ]
    assert reach.sql(f"SELECT language FROM accounts_user WHERE username = 'b{tag}'") == [("zh-hans",)]
    assert reach.sql("SELECT head_id FROM accounts_department WHERE name = 'Depot'") == [(None,)]
    assert stored(reach, "admin") == [("", None)]

    path.write_text(f"username,groups\na{tag},ops{tag}\nb{tag},Ops{tag}")
    reach.run("user", "import", str(path))
    history = reach.person("admin").read(reach.page_of("user", f"a{tag}") + "../history/")
    assert re.search(rf"groups.*old.*finance.*new.*Ops{tag}", history)


def test_an_encoding_is_named_in_the_form_or_the_command(reach, tmp_path):
    name, admin = f"u{uuid.uuid4().hex[:8]}", reach.person("admin")
    (path := tmp_path / "staff.csv").write_bytes(text().format(name).encode("gb18030"))
    upload = ("/admin/accounts/user/import/", path.name, path.read_bytes())
    assert "Line 2 is not utf-8 text" in admin.upload(*upload)
    assert "Name an encoding" in admin.upload(*upload, encoding="zip")
    assert f"+ {name}" in admin.upload(*upload, encoding="GB18030")
    reach.run("user", "import", str(path), "--encoding", "gb18030")
    assert stored(reach, name) == [("张三", "财务部")]


def test_a_workbook_s_other_sheets_totals_and_stray_cells_are_named(reach):
    book = openpyxl.Workbook()
    for title, rows in {
        "Cover": [["Staff list"], ["User", "hr-export"], ["Made", "today"]],
        "Staff": [
            ["Username", "Name"],
            ["ada-one", "Ada"],
            ["total", "Tom Otal"],
            ["Total", 2],
            ["合计：2人"],
        ],
        "Interns": [["Username", "Name"], ["bo-two", "Bo"]],
    }.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)

    def preview(**fields):
        book.save(saved := io.BytesIO())
        return reach.person("admin").upload(
            "/admin/accounts/user/import/", "a.xlsx", saved.getvalue(), **fields
        )

    book["Staff"]["XFD1048576"].number_format = "0%"
    page = preview()
    for said in ("add 2 ", "+ total", "Left out: Sheet, Cover, Interns", "Row 4 was left", "Row 5 was left"):
        assert said in page
    assert "+ bo-two" in preview(sheet="Interns")
    book["Staff"]["B2"] = "#N/A"
    assert "Row 2: display_name holds #N/A" in preview()
    book["Staff"]["XFD1048576"] = " "
    assert "The cell XFD1048576" in preview()
