"""Keeping one row's change as data, and making it later. Rows go by name, since a new one's id is rolled back."""

from typing import Any

from django.apps import apps
from django.contrib.auth.models import Group
from django.db import transaction
from django.utils.translation import gettext as _

from probes.configured import Configured
from probes.models import Action, Probe, Sealed
from reach_platform.accounts.models import Agent, Department, Key, OAuthClient, User
from reach_platform.gateway.config.change import Change, ChangeRefused, recorded_state
from reach_platform.gateway.config.diff import CONFIG, SECRET, save_state
from reach_platform.gateway.models import Policy

_NAMED_BY: dict[type, str] = {
    **dict.fromkeys((Probe, Agent, Policy), "slug"),
    **dict.fromkeys((Action, Department, Group), "name"),
    User: "username",
    Key: "prefix",
    OAuthClient: "id",
}
_BESIDE_STATE = ("secrets", "password", "token_hash", "is_imported", "pinned", "offered", "withheld")


def save(change: Change) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a reviewer may see of it, and the rest."""
    row, column = change.row, _NAMED_BY[type(change.row)]
    name = change.before.get(column) or getattr(row, column)
    hidden = {key: getattr(row, key) for key in _BESIDE_STATE if hasattr(row, key)}
    if stamp := getattr(row, "import_stamp", None):
        hidden["stamp"] = {"digests": stamp.digests, "is_gone": stamp.is_gone}
    return {
        "model": row._meta.label_lower,
        "name": name,
        "before": change.before,
        "after": change.after,
    }, hidden


def is_of(saved: dict[str, Any], row: Any) -> bool:
    return saved["model"] == row._meta.label_lower and saved["name"] == getattr(row, _NAMED_BY[type(row)])


def stored(saved: dict[str, Any]) -> Any:
    model: Any = apps.get_model(saved["model"])
    return model.objects.filter(**{_NAMED_BY[model]: saved["name"]}).first()


def find(saved: dict[str, Any]) -> Any:
    """The row as it is now, or a new one. Raises ChangeRefused if it is not what the change started from."""
    row, before = stored(saved), saved["before"]
    now = recorded_state(row) if row else {}
    keys = {*before, *(key for key in now if isinstance(row, Sealed) and key.startswith((CONFIG, SECRET)))}
    if bool(row) != bool(before) or any(now.get(key) != before.get(key) for key in keys):
        message = _("%s has changed since this was asked, so this was not made. Ask for it again.")
        raise ChangeRefused(message % saved["name"])
    return row or apps.get_model(saved["model"])()


def make(row: Any, saved: dict[str, Any], hidden: dict[str, Any]) -> None:
    before, after = saved["before"], saved["after"]
    changed = {key: value for key, value in after.items() if not before or before.get(key) != value}
    for key in hidden.keys() & set(_BESIDE_STATE):
        if key != "password" or not before or SECRET + key in changed:
            setattr(row, key, hidden[key])
    for column in (column for column in row._meta.fields if column.name in changed):
        value = changed[column.name]
        setattr(
            row,
            column.name,
            _related(column.related_model, value) if column.is_relation else column.to_python(value),
        )
    if isinstance(row, Configured):
        save_state(row, after)  # type: ignore[arg-type]
    else:
        row.save()
    if "groups" in changed:
        row.groups.set([_related(Group, name) for name in changed["groups"]])
        row.join_department()
    if "merged" in changed:  # its members and grants have rows of their own, which come later
        transaction.on_commit(Group.objects.filter(name=changed["merged"]).delete)
    if "stamp" in hidden:
        row._meta.get_field("import_stamp").related_model.objects.update_or_create(
            action=row, defaults=hidden["stamp"]
        )


def _related(model: Any, name: str | None) -> Any:
    if name is None:
        return None
    if model in (Group, Department):
        return model.objects.get_or_create(name=name)[0]
    if (row := model.objects.filter(**{_NAMED_BY[model]: name}).first()) is None:
        raise ChangeRefused(
            _("%s has changed since this was asked, so this was not made. Ask for it again.") % name
        )
    return row
