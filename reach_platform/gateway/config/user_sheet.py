"""Reading and checking a spreadsheet of people."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agent_reach import ProbeError
from probes.kinds.filesystem import tables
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
_CHECKED = ("username", "display_name", "first_name", "last_name", "email", "time_zone", "addresses")


@dataclass(frozen=True)
class Sheet:
    entries: list[Entry]  # by column, without blank cells
    notes: list[str]


def read_sheet(name: str, content: bytes) -> Sheet:
    """Raises ValidationError, naming each faulty row."""
    entries, ignored = _entries(_rows(PurePath(name).suffix.lower(), content))
    return Sheet(entries, [_("Ignored column: %s") % heading for heading in ignored])


def _rows(suffix: str, content: bytes) -> list[list[str]]:
    if len(content) > LARGEST_FILE:
        raise ValidationError(_("The file is larger than 10 MB."))
    try:
        rows: Iterable[list[Any]] = (
            tables.workbook_rows(content, None)[0]
            if suffix in tables.WORKBOOKS
            else tables.delimited_rows(tables.decoded(content)[0], suffix, None)
        )
        return [[str(cell).strip() for cell in row] for row in rows]
    except ProbeError:
        raise ValidationError(
            _("This cannot be read as a table. Save it as CSV in UTF-8, or as .xlsx.")
        ) from None


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).casefold())


def _entries(rows: list[list[str]]) -> tuple[list[Entry], list[str]]:
    top = next((at for at, row in enumerate(rows[:20]) if "username" in map(_column, row)), None)
    if top is None:
        raise ValidationError(_("No column is headed username."))
    columns = [_column(heading) for heading in rows[top]]
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise ValidationError(_("Two columns both mean %s. Remove one.") % repeated[0])
    if len(rows) - top - 1 > MOST_PEOPLE:
        raise ValidationError(_("Import at most %d people at a time.") % MOST_PEOPLE)
    entries, faults = dict[str, Entry](), list[str]()
    for number, row in enumerate(rows[top + 1 :], top + 2):
        entry = {column: cell for column, cell in zip(columns, row, strict=False) if column and cell}
        if not any(row) or row == rows[top]:
            continue
        try:
            if any(row[len(columns) :]):
                raise ValueError(_("It has more cells than there are headings."))
            entry = _cleaned(entry)
            if entries.setdefault(entry["username"].casefold(), entry) != entry:
                raise ValueError(_("An earlier row has this username."))
        except ValueError as error:
            faults.append(_("Row %(row)d: %(fault)s") % {"row": number, "fault": error})
    if faults:
        raise ValidationError([*faults[:20], _("Nobody was imported.")])
    ignored = [
        f"{heading}{did_you_mean(heading.lower(), _HEADINGS)}"
        for heading in rows[top]
        if heading and not _column(heading)
    ]
    return list(entries.values()), ignored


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
