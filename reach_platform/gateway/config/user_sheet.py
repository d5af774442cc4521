"""Reading and checking a spreadsheet of people."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent_reach.text import NotText, decode, encoding_named
from probes.kinds.filesystem import delimited, workbooks
from probes.kinds.filesystem.cells import Fault, NoValue, Row, Unreadable, is_total, typed_cells, value_of
from probes.schema import did_you_mean
from reach_platform.accounts.grants import folded
from reach_platform.accounts.models import CHANNELS, User
from reach_platform.gateway.config.users import plain_name

LARGEST_FILE, MOST_PEOPLE = 10 * 1024 * 1024, 20_000
_HEADINGS = {
    "username": ("user", "login", "account", "userid", "用户名", "账号", "帐号"),
    "display_name": ("name", "fullname", "姓名"),
    "first_name": ("givenname", "名"),
    "last_name": ("surname", "familyname", "姓"),
    "email": (
        "mail",
        "emailaddress",
        "workemail",
        "businessemail",
        "companyemail",
        "邮箱",
        "电子邮箱",
        "工作邮箱",
        "企业邮箱",
    ),
    "department": ("dept", "部门"),
    "groups": ("group", "组", "用户组"),
    "head": ("departmenthead", "负责人", "部门负责人"),
    "manager": (
        "reportsto",
        "linemanager",
        "supervisor",
        "manageremail",
        "上级",
        "直属上级",
        "主管",
        "直属主管",
        "经理",
    ),
    "time_zone": ("时区",),
    "language": ("语言",),
    "feishu": ("lark", "飞书"),
    "dingtalk": ("钉钉",),
    "slack": (),
}
_COLUMNS = {
    name.replace("_", ""): column for column, others in _HEADINGS.items() for name in (column, *others)
}
_YES, _NO = ("yes", "y", "true", "1", "x", "是"), ("no", "n", "false", "0", "否")
Entry = dict[str, str]
_LANGUAGES = {
    "en": r"en([-_].*)?|english.*|英[文语]",
    "zh-hans": r"zh([-_](hans|cn|sg).*)?|(simplified )?chinese( \(simplified\))?|(简体)?中文(\(简体\))?|汉语",
}
_DEEPEST_HEADER, _MOST_FAULTS = 50, 20
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_FAULTS = {
    Fault.QUOTE: gettext_lazy("Line %(detail)s has a quotation mark that is stray or never closed."),
    Fault.DAMAGED: gettext_lazy(
        "This workbook cannot be read. It may be damaged or have a password (%(detail)s)."
    ),
    Fault.UNPACKED: gettext_lazy("This workbook unpacks to more than %(detail)s."),
    Fault.FAR_CELL: gettext_lazy(
        "The cell %(detail)s makes the sheet too large to read. Delete its row and its column."
    ),
}
_CHECKED = ("username", "display_name", "first_name", "last_name", "email", "time_zone", "addresses")


@dataclass(frozen=True)
class Sheet:
    entries: list[Entry]  # by column, without blank cells
    notes: list[str]


def read_sheet(name: str, content: bytes, *, encoding: str = "", sheet: str = "") -> Sheet:
    """Raises ValidationError, naming each faulty row."""
    if len(content) > LARGEST_FILE:
        raise ValidationError(_("The file is larger than 10 MB."))
    suffix = PurePath(name).suffix.lower()
    try:
        if suffix in workbooks.SUFFIXES:
            rows, notes = _workbook_rows(workbooks.Workbook(content), sheet)
        else:
            rows, notes = _text_rows(_text(content, encoding or "utf-8"), suffix), []
    except Unreadable as error:
        raise ValidationError(_FAULTS[error.fault] % {"detail": error.detail}) from None
    found = _entries(rows)
    return Sheet(found.entries, notes + found.notes)


def _text(content: bytes, encoding: str) -> str:
    try:
        return decode(content, encoding_named(encoding)).text
    except NotText as error:
        said = _(
            "Line %(line)d is not %(encoding)s text. Save the file as CSV UTF-8, "
            "or name its encoding, such as gb18030 or cp1252."
        )
        raise ValidationError(said % {"line": error.line, "encoding": error.encoding}) from None
    except ValueError:
        raise ValidationError(_("Name an encoding such as utf-8, gb18030 or cp1252.")) from None


def _text_rows(text: str, suffix: str) -> list[Row]:
    """The separator is the one that gives the most known headings."""
    lines = text[:100_000].splitlines()
    delimiter = max(delimited.DELIMITERS, key=lambda each: _header([line.split(each) for line in lines])[0])
    return list(delimited.read_rows(text, suffix, delimiter))


def _workbook_rows(book: workbooks.Workbook, asked: str) -> tuple[list[Row], list[str]]:
    if asked and asked not in book.sheets:
        raise ValidationError(_("The sheets are: %s.") % ", ".join(book.sheets))
    best, chosen, found = (-1, -1), "", list[Row]()
    for name in [asked] if asked else book.sheets:
        rows = book.rows(name)
        known, top = _header(rows)
        # A cover sheet may mention one heading, and a template has no people.
        claim = (int(known > 0 and any(map(typed_cells, rows[top + 1 :]))), min(known, 2))
        if claim > best:
            best, chosen, found = claim, name, rows
        if best == (1, 2):
            break
    left = [name for name in book.sheets if name != chosen]
    note = _("Only the sheet %(sheet)s was read. Left out: %(others)s.")
    return found, [note % {"sheet": chosen, "others": ", ".join(left)}] if left else []


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", folded(heading)))


def _header(rows: list[Row]) -> tuple[int, int]:
    """How many known headings the best row with a username has, and its place. Titles may stand above it."""
    best = (0, 0)
    for place, row in enumerate(rows[:_DEEPEST_HEADER]):
        known = {_column(text) for text in typed_cells(row).values()} - {None}
        if "username" in known and len(known) > best[0]:
            best = (len(known), place)
    return best


def _entry(columns: list[str | None], row: Row) -> Entry:
    """Raises ValueError."""
    if any(place >= len(columns) for place in typed_cells(row)):
        raise ValueError(_("It has more cells than there are headings."))
    entry = {}
    for column, cell in zip(columns, map(value_of, row), strict=False):
        text = str(cell).strip()
        if column and (isinstance(cell, NoValue) or _ERROR.fullmatch(text)):
            said = _("%(column)s holds %(cell)s, not a value. Correct it and save the file again.")
            raise ValueError(said % {"column": column, "cell": text})
        if column and text:
            entry[column] = text
    return _cleaned(entry)


def _entries(rows: list[Row]) -> Sheet:
    known, top = _header(rows)
    if not known:
        raise ValidationError(_("No column is headed username."))
    headings = [str(value_of(cell)).strip() for cell in rows[top]]
    columns = [_column(heading) for heading in headings]
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise ValidationError(_("Two columns both mean %s. Remove one.") % repeated[0])
    below = enumerate(rows[top + 1 :], top + 2)
    filled = [(number, row) for number, row in below if typed_cells(row) and row != rows[top]]
    if len(filled) > MOST_PEOPLE:
        raise ValidationError(_("Import at most %d people at a time.") % MOST_PEOPLE)
    entries, faults = dict[str, Entry](), list[str]()
    notes = [
        _("Ignored column: %s") % f"{heading}{did_you_mean(heading.lower(), _HEADINGS)}"
        for heading in headings
        if heading and not _column(heading)
    ]
    for number, row in filled:
        if is_total(row):
            notes.append(_("Row %d was left out: it is a total.") % number)
            continue
        try:
            entry = _entry(columns, row)
            if entries.setdefault(entry["username"].casefold(), entry) != entry:
                raise ValueError(_("An earlier row has this username."))
        except ValueError as error:
            faults.append(_("Row %(row)d: %(fault)s") % {"row": number, "fault": error})
    if faults:
        more = [_("and %d more") % len(faults[_MOST_FAULTS:])] if faults[_MOST_FAULTS:] else []
        raise ValidationError([*faults[:_MOST_FAULTS], *more, _("Nobody was imported.")])
    return Sheet(list(entries.values()), notes)


def groups_in(entry: Entry) -> list[str]:
    return [
        plain_name("group", name)
        for name in re.split("[,;|，；、\n]", entry.get("groups", ""))
        if name.strip()
    ]


def fill(user: User, entry: Entry) -> User:
    for column in entry.keys() & {
        "display_name",
        "first_name",
        "last_name",
        "email",
        "time_zone",
        "language",
    }:
        setattr(user, column, entry[column])
    if "display_name" not in entry and entry.keys() & {"first_name", "last_name"}:
        is_chinese = re.fullmatch("[\u3400-\u9fff]+", user.last_name + user.first_name)
        user.display_name = (is_chinese[0] if is_chinese else user.get_full_name())[:150]
    user.addresses = user.addresses | {channel: entry[channel] for channel in CHANNELS if channel in entry}
    return user


def _cleaned(entry: Entry) -> Entry:
    """Raises ValueError."""
    try:
        others = [field.name for field in User._meta.fields if field.name not in _CHECKED]
        fill(User(username=entry.get("username", "")), entry).clean_fields(exclude=others)
    except ValidationError as error:
        raise ValueError(
            " ".join(f"{name}: {said[0]}" for name, said in error.message_dict.items())
        ) from None
    groups_in(entry)
    if "department" in entry:
        entry["department"] = plain_name("department", entry["department"])
    if "language" in entry:
        codes = [code for code, names in _LANGUAGES.items() if re.fullmatch(names, folded(entry["language"]))]
        if not codes:
            raise ValueError(_("language is English (en) or 中文 (zh-hans)."))
        entry["language"] = codes[0]
    if head := folded(entry.get("head", "")):
        if head not in _NO and not (head in _YES and "department" in entry):
            raise ValueError(_("head is yes or no, and yes needs a department."))
        entry["head"] = "no" if head in _NO else "yes"
    return entry
