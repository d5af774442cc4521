"""Which changes certainly give nobody more than they had. Any other change counts as widening."""

from collections.abc import Callable
from typing import Any

from probes.models import Action, Level, Probe
from reach_platform.accounts.models import Agent, DirectoryKey, Key, OAuthClient, User
from reach_platform.gateway.config import mentions
from reach_platform.gateway.config.change import Change
from reach_platform.gateway.config.diff import SECRET, label_of, state_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import teams

Test = Callable[[Any, Any], bool]


def _fewer(was: Any, now: Any) -> bool:
    return None not in (was, now) and all(item in was for item in now)


def _more(was: Any, now: Any) -> bool:
    return all(item in (now or ()) for item in was or ())


def _off(was: Any, now: Any) -> bool:
    return not now


def _fewer_uses(was: Any, now: Any) -> bool:
    return all(_fewer(names, (now or {}).get(probe)) for probe, names in (was or {}).items())


def _fewer_groups(was: Any, now: Any) -> bool:
    """A rule may be stricter with a group's members."""
    return _fewer(was, now) and not any(mentions.is_in_a_rule(name) for name in set(was) - set(now))


def _more_rules(was: Any, now: Any) -> bool:
    """A rule that names people shows them the calls."""
    added = [rule for rule in now or () if rule not in (was or ())]
    return _more(was, now) and not any(rule.get("approvers") or rule.get("escalate") for rule in added)


_OF_CALLS: dict[str, Test] = {
    **dict.fromkeys(("allow", "approvers", "shared_with", "editable", "permissions"), _fewer),
    **dict.fromkeys(("risk", "sensitive", "denied_tables", "masked_columns"), _more),
    **dict.fromkeys(("is_active", "auto_when", "standing_approvals"), _off),
    "state": lambda was, now: now == Probe.State.REVOKED,
    "exposure": lambda was, now: now == Probe.Exposure.CLOSED,
    "auth_level": lambda was, now: now == Level.APPROVE,
    "quorum": lambda was, now: bool(now) and now >= (was or 1),
    "fresh_mfa": lambda was, now: now is True,
    "approve_in_chat": lambda was, now: now is False,
}
_OF_KEYS: dict[str, Test] = {"revoked_at": lambda was, now: bool(now)}
_NARROWS: dict[type, dict[str, Test]] = {
    Probe: _OF_CALLS,
    Action: _OF_CALLS,
    Agent: {"is_active": _off, "acts_for": _fewer, "probes": _fewer, "uses": _fewer_uses},
    Policy: {"rules": _more_rules, "sensitive_windows": _more},
    User: {"groups": _fewer_groups, **dict.fromkeys(("is_active", "is_superuser", "is_auditor"), _off)},
    OAuthClient: {"is_blocked": lambda was, now: now},
    Key: _OF_KEYS,
    DirectoryKey: _OF_KEYS,
}


def is_own_affair(change: Change, user: User) -> bool:
    if isinstance(change.row, Key):
        return change.row.user == user
    return change.row == user and change.keys == [SECRET + "password"]


def stops_or_starts(change: Change) -> bool:
    """What people still do where configuration comes only from files."""
    if isinstance(change.row, Probe):
        return change.keys == ["state"] and Probe.State.REVOKED in (
            change.before["state"],
            change.after["state"],
        )
    if isinstance(change.row, Agent | OAuthClient):
        return change.keys in (["is_active"], ["is_blocked"])
    return (
        change.keys in (["revoked_at"], ["is_active"])
        and not isinstance(change.row, Action)
        and narrows(change)
    )


def narrows(change: Change) -> bool:
    row, before = change.row, change.before
    if change.created and isinstance(row, Policy):
        makes_an_owner = not teams.all_teams(but=row).issuperset(change.after["owners"])
        return _more_rules([], row.rules) and not (row.suspend_after or row.suspend_for or makes_an_owner)
    if isinstance(row, Action) and not change.created:
        of_probe = state_of(row.probe)
        before = before | {
            key: of_probe[key] for key in ("allow", "approvers", "quorum") if before.get(key) is None
        }
    tests = _NARROWS.get(type(row), {})
    return not change.created and all(
        label_of(key) in tests and tests[label_of(key)](before.get(key), change.after.get(key))
        for key in change.keys
    )
