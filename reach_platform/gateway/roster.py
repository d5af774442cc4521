"""People from a spreadsheet export. It adds and updates them, and never sets a role or a password."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agent_reach import ProbeError
from audit.actors import Actor
from probes.kinds.filesystem import tables
from probes.shapes import near_miss
from reach_platform.accounts.models import CHANNELS, Department, User
from reach_platform.gateway.configuration import Changes, changing
from reach_platform.gateway.people import plain_name

LARGEST_FILE, MOST_PEOPLE = 10 * 1024 * 1024, 20_000
_BATCH = 50  # so that calls get their turn at the database
_HEADINGS = {
    "username": ("user", "login", "account", "userid", "用户名", "账号", "帐号"),
    "display_name": ("name", "fullname", "姓名"),
    "email": ("mail", "emailaddress", "邮箱", "电子邮箱"),
    "department": ("dept", "部门"),
    "groups": ("group", "组", "用户组"),
    "head": ("departmenthead", "负责人", "部门负责人"),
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


@dataclass(frozen=True)
class Imported:
    added: int
    updated: int
    ignored_columns: list[str]


def import_people(name: str, content: bytes, *, actor: Actor) -> Imported:
    """Raises ValidationError, naming each faulty row, before anything is stored."""
    entries, ignored = _entries(_rows(PurePath(name).suffix.lower(), content))
    added = updated = 0
    for start in range(0, len(entries), _BATCH):
        with changing(actor) as changes:
            new = sum(_store(entry, changes) for entry in entries[start : start + _BATCH])
        added += new
        updated += sum(isinstance(change.row, User) for change in changes.made) - new
    return Imported(added, updated, ignored)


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
            _check(entry)
            if entries.setdefault(entry["username"].casefold(), entry) != entry:
                raise ValueError(_("An earlier row has this username."))
        except ValueError as error:
            faults.append(_("Row %(row)d: %(fault)s") % {"row": number, "fault": error})
    if faults:
        raise ValidationError([*faults[:20], _("Nobody was imported.")])
    ignored = [
        f"{heading}{near_miss(heading.lower(), _HEADINGS)}"
        for heading in rows[top]
        if heading and not _column(heading)
    ]
    return list(entries.values()), ignored


def _groups(entry: Entry) -> list[str]:
    return [
        plain_name("group", name)
        for name in re.split("[,;|，；、\n]", entry.get("groups", ""))
        if name.strip()
    ]


def _fill(user: User, entry: Entry) -> User:
    for column in entry.keys() & {"display_name", "email", "time_zone", "language"}:
        setattr(user, column, entry[column])
    user.addresses = user.addresses | {channel: entry[channel] for channel in CHANNELS if channel in entry}
    return user


def _check(entry: Entry) -> None:
    try:
        _fill(User(username=entry.get("username", "")), entry).clean_fields(exclude=["password"])
    except ValidationError as error:
        raise ValueError(
            " ".join(f"{name}: {said[0]}" for name, said in error.message_dict.items())
        ) from None
    _groups(entry)
    head = entry.get("head", "no").casefold()
    if "department" in entry:
        plain_name("department", entry["department"])
    if head not in _NO and not (head in _YES and "department" in entry):
        raise ValueError(_("head is yes or no, and yes needs a department."))


def _store(entry: Entry, changes: Changes) -> bool:
    """A blank cell leaves what is stored. True for a person who is new."""
    name = entry["username"]
    user = User.objects.filter(username=name).first() or User.objects.filter(username__iexact=name).first()
    user = user or User(username=name, password="!")
    new = user.pk is None or user.is_placeholder
    changes.watch(user)
    user.is_active, user.is_placeholder = user.is_active or new, False
    if "department" in entry:
        user.department = Department.objects.get_or_create(
            name=plain_name("department", entry["department"])
        )[0]
    _fill(user, entry).save()
    if groups := [Group.objects.get_or_create(name=name)[0] for name in _groups(entry)]:
        user.groups.set([*groups, *([user.department.group] if user.department else [])])
    if user.department and entry.get("head", "").casefold() in _YES:
        changes.watch(user.department)
        user.department.head = user
        user.department.save()
    return new
