"""Adding and updating the people of a spreadsheet. It never sets a role or a password."""

import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth.models import Group
from django.db import connection
from django.db.models import Prefetch, Q
from django.utils.translation import gettext as _

from audit.actors import Actor, history_columns
from audit.timeline import shown
from reach_platform.accounts.grants import Spellings, folded
from reach_platform.accounts.models import CHANNELS, CHAT_ID_TAKEN, Department, User
from reach_platform.gateway.config import users
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.config.diff import State, columns_of, differences
from reach_platform.gateway.config.user_sheet import Entry, fill, groups_in

_BATCH = 200
_PAUSE = 0.11  # SQLite has one writer, and one that waits looks again every 0.1 s


@dataclass
class Report:
    added: list[str] = field(default_factory=list)
    updated: dict[str, dict[str, Any]] = field(default_factory=dict)  # the differences, by username
    notes: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return [f"+ {name}" for name in self.added] + [
            f"~ {name}: "
            + "; ".join(f"{key} {shown(v['from'])} → {shown(v['to'])}" for key, v in fields.items())
            for name, fields in self.updated.items()
        ]


@dataclass
class _Person:
    """One row, set on an unsaved User."""

    user: User
    before: State
    after: State
    head: str | None


def import_people(entries: list[Entry], *, actor: Actor, dry_run: bool = False) -> Report:
    planner, entries = _Planner(), _as_provisioned(entries)
    for start in range(0, len(entries), _BATCH):
        with nullcontext() if dry_run else changing(actor) as changes:
            people = planner.plan(entries[start : start + _BATCH])
            if changes:
                _store(people, changes)
        if changes and changes.made and connection.vendor == "sqlite" and entries[start + _BATCH :]:
            time.sleep(_PAUSE)
    report = planner.report
    _set_managers(entries, planner, actor=actor, dry_run=dry_run)
    report.notes += [_("New group: %s") % name for name in planner.groups.new]
    report.notes += [_("New department: %s") % name for name in planner.departments.new]
    return report


def _as_provisioned(entries: list[Entry]) -> list[Entry]:
    """A directory often has another username for the same person, but the same email address."""
    provisioned = (
        User.objects.filter(directory_entry__isnull=False).exclude(email="").values_list("email", "username")
    )
    if not provisioned:
        return entries
    shared, known = Counter(folded(email) for email, _name in provisioned), {*map(folded, _usernames())}
    by_email = {folded(email): name for email, name in provisioned if shared[folded(email)] == 1}
    roles = set(
        User.objects.filter(Q(is_superuser=True) | Q(is_auditor=True)).values_list("username", flat=True)
    )

    def username(entry: Entry) -> str:
        same = by_email.get(folded(entry.get("email", "")))
        return (
            same
            if same and same not in roles and folded(entry["username"]) not in known
            else entry["username"]
        )

    return [entry | {"username": username(entry)} for entry in entries]


def _usernames() -> list[str]:
    return list(User.objects.values_list("username", flat=True))


@dataclass(frozen=True)
class Leavers:
    people: list[User]
    among: int

    @property
    def is_many(self) -> bool:
        """A file that was cut short, or filtered, looks like this."""
        return len(self.people) * 10 > self.among


def leavers(entries: list[Entry]) -> Leavers:
    """Those whom an earlier import added, and these rows leave out. No file disables an administrator."""
    listed = {folded(entry["username"]) for entry in _as_provisioned(entries)}
    imported = list(User.objects.filter(is_imported=True, is_active=True, is_superuser=False))
    return Leavers([user for user in imported if folded(user.username) not in listed], len(imported))


def disable_leavers(leaving: Leavers, *, actor: Actor) -> None:
    for start in range(0, len(leaving.people), _BATCH):
        with changing(actor) as changes:
            for user in leaving.people[start : start + _BATCH]:
                users.disable(user, changes)


def _set_managers(entries: list[Entry], planner: "_Planner", *, actor: Actor, dry_run: bool) -> None:
    """After everyone is there, since a manager's own row may come later. One is named by username or email."""
    stored = {
        name: (email, manager)
        for name, email, manager in User.objects.values_list("username", "email", "manager__username")
    }
    emails = {name: email for name, (email, _manager) in stored.items()}
    emails |= {
        planner.usernames(e["username"]): e.get("email") or emails.get(planner.usernames(e["username"]), "")
        for e in entries
    }
    shared = Counter(map(folded, emails.values()))
    known = {folded(email): name for name, email in emails.items() if shared[folded(email)] == 1}
    known |= {folded(name): name for name in emails}
    wanted, added = {}, set(planner.report.added)
    for entry in (
        entry for entry in entries if "manager" in entry and entry["username"] not in planner.left_out
    ):
        name, typed = planner.usernames(entry["username"]), entry["manager"]
        manager, was = typed if typed in emails else known.get(folded(typed)), stored.get(name, ("", None))[1]
        if manager in (None, name):
            note = _("%(user)s got no manager: %(manager)s is not another person's username or email.")
            planner.report.notes.append(note % {"user": name, "manager": typed})
        elif manager != was:
            wanted[name] = manager
            if name not in added:
                planner.report.updated.setdefault(name, {})["manager"] = {"from": was, "to": manager}
    names = [] if dry_run else list(wanted)
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        with changing(actor) as changes:
            people = User.objects.in_bulk({*batch, *(wanted[name] for name in batch)}, field_name="username")
            for name in batch:
                people[name].manager = people[wanted[name]]
                changes.add(people[name], {"manager": stored[name][1]}, {"manager": wanted[name]})
            User.objects.bulk_update([people[name] for name in batch], ["manager"])
            write_history([people[name] for name in batch], edited=True)


class _Planner:
    def __init__(self) -> None:
        self.report = Report()
        self.groups, self.departments = Spellings.of_groups(), Spellings.of_departments()
        self.usernames = Spellings(_usernames())
        self.left_out: set[str] = set()
        listed = User.objects.filter(is_active=True).values_list("username", "addresses")
        self._chat_ids = {pair: name for name, addresses in listed for pair in addresses.items()}
        self._heads = dict(Department.objects.exclude(head=None).values_list("name", "head"))

    def plan(self, entries: list[Entry]) -> list[_Person]:
        names = [self.usernames(entry["username"]) for entry in entries]
        plain_groups = Prefetch(
            "groups", Group.objects.filter(department__isnull=True), to_attr="plain_groups"
        )
        stored = User.objects.select_related("department", "manager").prefetch_related(plain_groups)
        found, people = stored.in_bulk(names, field_name="username"), []
        for name, entry in zip(names, entries, strict=True):
            user = found.get(name) or User(username=name, password="!")
            if user.sees_everything and name != entry["username"]:
                self.left_out.add(entry["username"])
                note = _("%(row)s was left out: it may not be the same person as %(user)s, who has a role.")
                self.report.notes.append(note % {"row": entry["username"], "user": name})
            elif person := self._person(user, entry):
                people.append(person)
        return people

    def _without_others_chat_ids(self, name: str, entry: Entry) -> Entry:
        own = dict(entry)
        for channel in (channel for channel in CHANNELS if channel in entry):
            if (holder := self._chat_ids.setdefault((channel, entry[channel]), name)) != name:
                self.report.notes.append(f"{name}: {CHAT_ID_TAKEN % {'channel': channel, 'user': holder}}")
                del own[channel]
        return own

    def _person(self, user: Any, entry: Entry) -> _Person | None:
        """None where nothing changes. A blank cell leaves what is stored."""
        entry = self._without_others_chat_ids(user.username, entry)
        is_new = user.pk is None or user.is_placeholder
        before = columns_of(user) | {"groups": sorted(g.name for g in user.plain_groups)} if user.pk else {}
        if not (is_new or user.is_active):
            self.report.notes.append(_("%s is disabled, and stays so.") % user.username)
        user.is_active, user.is_placeholder = user.is_active or is_new, False
        user.is_imported = user.is_imported or is_new
        after = columns_of(fill(user, entry))
        after["groups"] = sorted({self.groups(name) for name in groups_in(entry)}) or before.get("groups", [])
        if "department" in entry:
            after["department"] = self.departments(entry["department"])
        fields = differences(before, after) if before else {}
        is_head = "yes" if user.pk and self._heads.get(after["department"]) == user.pk else "no"
        if (head := entry.get("head", is_head)) != is_head:
            fields["head"] = {"from": is_head, "to": head}
        if is_new:
            self.report.added.append(user.username)
        elif fields:
            self.report.updated[user.username] = fields
        return _Person(user, before, after, head if "head" in fields else None) if is_new or fields else None


def _store(people: list[_Person], changes: Changes) -> None:
    """In bulk: saving each person takes about 40 queries, and on SQLite every call waits meanwhile."""
    departments = _named(Department, {person.after["department"] for person in people} - {None})
    groups = _named(Group, {name for person in people for name in person.after["groups"]})
    for person in people:
        person.user.department = departments.get(person.after["department"])
        if person.before and (edited := differences(person.before, person.after).keys() - {"groups"}):
            User.objects.filter(pk=person.user.pk).update(
                **{name: getattr(person.user, name) for name in {*edited, "is_imported"}}
            )
    User.objects.bulk_create([person.user for person in people if not person.before])
    _set_groups(people, groups)
    for person in people:
        changes.add(person.user, person.before, person.after)
        if (department := person.user.department) and person.head:
            changes.watch(department)
            stepping_down = person.head == "no" and department.head_id == person.user.pk
            department.head = (
                person.user if person.head == "yes" else None if stepping_down else department.head
            )
            department.save()


def _named(model: Any, names: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = model.objects.in_bulk(names, field_name="name")
    return found | {name: model.objects.create(name=name) for name in sorted(names - found.keys())}


def _set_groups(people: list[_Person], groups: dict[str, Group]) -> None:
    """And write each person's history, which lists their groups."""
    link = User.groups.through
    link.objects.filter(user__in=[person.user.pk for person in people if person.before]).delete()
    link.objects.bulk_create(
        link(user_id=person.user.pk, group_id=group)
        for person in people
        for group in [
            *(groups[name].pk for name in person.after["groups"]),
            *([person.user.department.group_id] if person.user.department else []),
        ]
    )
    for edited in (False, True):
        write_history([person.user for person in people if bool(person.before) == edited], edited=edited)


def write_history(people: list[User], *, edited: bool) -> None:
    """A version lists the person's groups too."""
    made = User.history.bulk_history_create(people, update=edited, custom_historical_attrs=history_columns())
    versions, listed = {version.id: version for version in made}, User.history.model.groups.model
    listed.objects.bulk_create(
        listed(id=row.pk, user_id=row.user_id, group_id=row.group_id, history=versions[row.user_id])
        for row in User.groups.through.objects.filter(user__in=people)
    )
