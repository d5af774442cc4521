"""What a person may change in the admin. Every change passes here, whichever page made it."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.utils.translation import gettext as _

from probes import secret_files
from probes.kinds.message.config import VOTE_SECRETS
from probes.models import Action, Probe, Sealed
from probes.project import located
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.config.change import Change, ChangeRefused
from reach_platform.gateway.config.diff import CONFIG, SECRET, label_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import teams
from reach_platform.gateway.review import cards

# These name a folder, a program or a variable of the gateway's machine.
_OF_THE_MACHINE = {"root", "command", "env", "secret_env", "sandbox", "file", "options"}
_TLS_FILES = ("ca_file", "cert_file", "key_file")
_HOST_KEYS = ("smtp_host", "allowed_hosts")
# Any other option in a database's address could name a socket, another host or a file.
_DATABASE_OPTIONS = {"sslmode", "charset", "application_name", "connect_timeout"}


def give_to_team(row: Any, user: User) -> None:
    """What an owner makes is their team's, unless they named another of their teams."""
    if isinstance(row, teams.OWNED) and not (user.is_superuser or teams.owners_of(row)):
        grants.set_principals(row, "own", teams.teams_of(user)[:1])


def check(change: Change, user: User) -> None:
    """Raises ChangeRefused."""
    faults = [*_secret_file_faults(change, user), *(() if user.is_superuser else _faults(change, user))]
    if faults:
        raise ChangeRefused(" ".join(dict.fromkeys(faults)))


def check_unsaved(change: Change, user: User) -> None:
    """For a probe that is tested before it is saved. Raises ChangeRefused."""
    faults = [*_secret_file_faults(change, user), *(() if user.is_superuser else _probe_faults(change))]
    if faults:
        raise ChangeRefused(" ".join(dict.fromkeys(faults)))


def _faults(change: Change, user: User) -> Iterator[str]:
    row = change.row
    if isinstance(row, Key):
        yield from _key_faults(change, user)
    elif not isinstance(row, Probe | Action | Agent | Policy):
        if row != user or change.keys != [SECRET + "password"]:
            yield _("Only an administrator changes people and groups.")
    elif not teams.manages(user, row) or (not change.created and "owners" in change.keys):
        yield _("Only an administrator changes who owns something, or what is not yours.")
    elif change.created and not set(change.after.get("owners", ())) <= set(grants.names_of(user)):
        yield _("Name only your own teams as its owners.")
    elif isinstance(row, Probe):
        yield from [*_probe_faults(change), *_link_faults(change, user)]
    elif isinstance(row, Action):
        yield from _link_faults(change, user)
    elif isinstance(row, Agent):
        yield from _agent_faults(change, user)


def _key_faults(change: Change, user: User) -> Iterator[str]:
    key, is_ours = change.row, teams.manages(user, change.row.agent)
    if not change.created:
        if not (key.user == user or is_ours):
            yield _("Only an administrator changes who owns something, or what is not yours.")
    elif key.user not in (user, None):
        yield _("Only an administrator makes a key for another person.")
    elif not (key.self_made if key.user else is_ours):
        yield _("Only an administrator changes who owns something, or what is not yours.")


def _has_moved(change: Change) -> bool:
    """A file that an admin gave for one target is not for another."""
    keys = change.row.kind.config.target_keys if isinstance(change.row, Probe) else ()
    return any(CONFIG + key in change.keys for key in keys)


def _gained(change: Change, key: str) -> set[str]:
    return set(change.after.get(key) or ()) - set(change.before.get(key) or ())


def _agent_faults(change: Change, user: User) -> Iterator[str]:
    agent = change.row
    if _gained(change, "acts_for"):
        yield _("Only an administrator adds to the people whom an agent may act for.")
    was, now = change.before.get("uses") or {}, agent.uses or {}
    more_of = {slug for slug in was if slug not in now or set(now[slug]) - set(was[slug])}
    for probe in agent.probes.filter(slug__in=_gained(change, "probes") | more_of):
        if not (teams.manages(user, probe) or agent.slug in probe.shared_with):
            yield _("An agent can list only your probes, and those that name it in `agents`.")
    if change.created and any(
        agent.slug in names for names in Probe.objects.values_list("shared_with", flat=True)
    ):
        yield _(
            "This id is kept for another agent. Choose another."
        )  # or its maker would get what was shared
    if "events" in change.keys and agent.events:
        yield from _address_faults([agent.events["url"]])


def _link_faults(change: Change, user: User) -> Iterator[str]:
    """A link that an admin made stays, but only as it is."""
    changed = {key: change.after.get(key) for key in change.keys}
    links = [changed.get("snapshot"), changed.get("undo"), *(changed.get("facts") or {}).values()]
    named = [Action.objects.filter(name=link["action"]).first() for link in links if link]
    channels = [Probe.objects.filter(slug=slug).first() for slug in [changed.get("notify_via")] if slug]
    if not all(teams.manages(user, row) for row in (*named, *channels)):
        yield _("A fact, a snapshot, an undo or a notification can name only your own probes.")
    row = change.row
    actions = row.actions.all() if isinstance(row, Probe) else [row]
    is_rerouted = any(
        key in changed and (changed[key] or not change.created) for key in ("approve_in_chat", "notify_via")
    )
    if changed.get("approve_in_chat") or (
        is_rerouted and any(one.setting("approve_in_chat") for one in actions)
    ):
        yield _("Only an administrator lets people approve in chat.")


def _probe_faults(change: Change) -> Iterator[str]:
    probe, secrets = change.row, change.row.secrets
    changed: dict[str, Any] = {
        label_of(key): change.after.get(key) for key in change.keys if key.startswith(CONFIG)
    }
    changed |= {name: secrets[name] for name in secrets if SECRET + name in change.keys}
    was, now = (state.get(CONFIG + "tls") or {} for state in (change.before, change.after))
    files = [
        key for key in _TLS_FILES if now.get(key) not in (None, None if _has_moved(change) else was.get(key))
    ]
    if probe.type == "database" and changed.get("target", "").startswith("sqlite"):
        files.append("target")
    for key in [*sorted(_OF_THE_MACHINE & changed.keys()), *files]:
        yield _("Only an administrator sets `%s`, which names something on the gateway's machine.") % key
    had_votes = any(change.before.get(SECRET + name) for name in VOTE_SECRETS)
    takes_votes = had_votes or secrets.keys() & {*VOTE_SECRETS} or cards.is_asked_to_take_votes(probe)
    if (changed and takes_votes) or changed.get("counts_as_second_factor"):
        yield _("Only an administrator configures a probe that takes votes.")
    for key in _HOST_KEYS:
        hosts = changed.pop(key, None) or []
        yield from _address_faults([f"//{host}" for host in ([hosts] if isinstance(hosts, str) else hosts)])
    if probe.type == "database" and "target" in changed and "target" not in files:
        if parse_qs(changed["target"].partition("?")[2], keep_blank_values=True).keys() - _DATABASE_OPTIONS:
            yield _("Only an administrator sets options in a database's address.")
        yield from _address_faults([changed.pop("target")])
    yield from _address_faults(_urls_in(changed))


def _urls_in(settings_by_key: dict[str, Any]) -> Iterator[str]:
    for key, value in settings_by_key.items():
        if isinstance(value, dict):
            yield from _urls_in(value)
        elif isinstance(value, str) and key.endswith(("url", "endpoint")):
            yield value


def _address_faults(urls: Any) -> Iterator[str]:
    for url in urls:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
        except ValueError:
            host, port = "", None
        is_plain = host and not set(host) & set(",%/\\ ") and "\\" not in url
        spellings = [host, f"{host}:{port}"] if is_plain else []
        if not any(fnmatchcase(one, allowed) for one in spellings for allowed in settings.REACH_OWNER_HOSTS):
            message = _(
                "An owner may use only the addresses in REACH_OWNER_HOSTS. Ask an administrator to add %s."
            )
            yield message % (f"{host}:{port}" if port else host or _("this one"))


def _secret_file_faults(change: Change, user: User) -> Iterator[str]:
    secrets = secret_files.references(change.row.secrets) if isinstance(change.row, Sealed) else {}
    paths = {
        secret_files.path_in(value)
        for name, value in secrets.items()
        if SECRET + name in change.keys or (_has_moved(change) and not user.is_superuser)
    }
    for path in filter(None, paths):
        if not any(path.is_relative_to(located(folder)) for folder in settings.REACH_SECRET_FOLDERS):
            yield _("In the admin, a secret's file must be below one of REACH_SECRET_FOLDERS.")
        elif not all(teams.manages(user, row) for row in _users_of(path) if row != change.row):
            yield _("This file holds a secret that is not your team's.")


def _users_of(path: Any) -> list[Any]:
    rows: list[Any] = [*Probe.objects.exclude(sealed_secrets=""), *Agent.objects.exclude(sealed_secrets="")]
    return [row for row in rows if path in map(secret_files.path_in, row.secrets.values())]
