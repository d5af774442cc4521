"""`reach user` and `reach key`."""

import secrets
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from reach_platform.cli.arguments import duration, named
from reach_platform.cli.boot import boot, operator
from reach_platform.cli.output import print_table, tell
from reach_platform.home import UserError

commands = typer.Typer()
users = typer.Typer(help="Add, import and disable people.", no_args_is_help=True)
keys = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)
commands.add_typer(users, name="user")
commands.add_typer(keys, name="key")

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


@users.command()
def add(
    name: str,
    group: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    department: str | None = None,
    display_name: Annotated[str, typer.Option("--name", help="What people call them.")] = "",
    email: str = "",
    time_zone: Annotated[str, typer.Option(help="Such as Asia/Shanghai.")] = "",
    language: Annotated[str, typer.Option(help="en or zh-hans.")] = "",
    address: Annotated[list[str] | None, typer.Option(metavar="CHANNEL=ID", help="May be repeated.")] = None,
    head: Annotated[bool, typer.Option("--head", help="Make them head of that department.")] = False,
    admin: Annotated[bool, typer.Option("--admin", help="May configure everything.")] = False,
    auditor: Annotated[bool, typer.Option("--auditor", help="May read everything.")] = False,
    password_stdin: Annotated[bool, typer.Option("--password-stdin", help="Else one is generated.")] = False,
) -> None:
    """Add a person, who can then sign in to the admin."""
    if head and not department:
        raise typer.BadParameter("--head needs --department.")
    boot()
    from django.core.exceptions import ValidationError

    from reach_platform.gateway.config.users import add_user

    password = sys.stdin.readline().rstrip("\r\n") if password_stdin else secrets.token_urlsafe(12)
    role: dict[str, Any] = {"department": department, "head": head, "admin": admin, "auditor": auditor}
    role |= {
        "display_name": display_name,
        "email": email,
        "time_zone": time_zone,
        "language": language,
        "addresses": dict(a.partition("=")[::2] for a in address or ()),
    }
    try:
        add_user(name, password=password, actor=operator(), groups=group or [], **role)
    except ValidationError as error:
        raise UserError(f"{name} was not added. {' '.join(error.messages)}") from None
    print(f"Added {name}." if password_stdin else f"Added {name}. Password, shown this once: {password}")


def _confirm(question: str, consequences: list[str], *, yes: bool) -> None:
    """A script has nobody to ask, so it is only told."""
    for line in consequences:
        tell(line)
    if sys.stdin.isatty() and not yes:
        typer.confirm(question, abort=True)


@users.command()
def disable(name: str, yes: Yes = False) -> None:
    """Stop a person signing in, and end their keys and sessions."""
    boot()
    from django.core.exceptions import ValidationError

    from reach_platform.accounts.models import User
    from reach_platform.gateway.config import leaving
    from reach_platform.gateway.config.users import disable_user

    user = named(User.objects.all(), username=name)
    _confirm(f"Disable {name}?", leaving.effects_of_disabling(user), yes=yes)
    try:
        disable_user(user, actor=operator())
    except ValidationError as error:
        raise UserError(f"{name} was not disabled. {' '.join(error.messages)}") from None
    print(f"Disabled {name}.")


@users.command()
def reset_mfa(
    name: str,
    keep_keys: Annotated[bool, typer.Option("--keep-keys", help="Leave their keys and connections.")] = False,
    yes: Yes = False,
) -> None:
    """Remove a person's lost second factor, and end their keys and connections."""
    boot()
    from reach_platform.accounts.models import User
    from reach_platform.gateway.config import leaving
    from reach_platform.gateway.config.users import reset_second_factor

    user = named(User.objects.all(), username=name)
    ending = [] if keep_keys else leaving.effects_of_ending_keys(user)
    _confirm(f"Reset the second factor of {name}?", ending, yes=yes)
    reset_second_factor(user, actor=operator(), keep_keys=keep_keys)
    print(f"{name} now signs in without a second factor, and can add a new one.")


@users.command("import")
def import_(
    file: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change.")] = False,
    encoding: Annotated[str, typer.Option(help="Of a CSV file, such as gb18030 or cp1252.")] = "utf-8",
    sheet: Annotated[str, typer.Option(help="Of a workbook. Default: the first with people.")] = "",
    complete: Annotated[
        bool,
        typer.Option("--complete", help="Also disable those whom an import added and this file leaves out."),
    ] = False,
    yes: Yes = False,
    many: Annotated[bool, typer.Option("--many", help="Even if that is over a tenth of them.")] = False,
) -> None:
    """Add and update people from a CSV or Excel file that has a `username` column."""
    boot()
    from django.core.exceptions import ValidationError

    from agent_reach.text import visible
    from reach_platform.gateway.config.user_import import disable_leavers, import_people, leavers
    from reach_platform.gateway.config.user_sheet import LARGEST_FILE, read_sheet

    try:
        with file.open("rb") as source:
            people = read_sheet(file.name, source.read(LARGEST_FILE + 1), encoding=encoding, sheet=sheet)
    except ValidationError as error:
        raise UserError("\n".join([f"{file}:", *error.messages])) from None
    leaving = leavers(people.entries) if complete else None
    if leaving and leaving.people:
        names = [f"- {visible(user.username)}" for user in leaving.people]
        _confirm(f"Disable these {len(names)}?", [f"This disables {len(names)}:", *names], yes=yes or dry_run)
        if leaving.is_many and not (many or dry_run):
            share = f"That is {len(names)} of the {leaving.among} whom imports added."
            if not sys.stdin.isatty():
                raise UserError(f"{share} Nothing was changed. If the file is whole, add --many.")
            typer.confirm(f"{share} Is the file whole?", abort=True)
    done = import_people(people.entries, actor=operator(), dry_run=dry_run)
    for note in [*people.notes, *done.notes]:
        tell(visible(note))
    for line in done.lines if dry_run else ():
        print(visible(line))
    added, updated = len(done.added), len(done.updated)
    print(f"Would add {added}, and update {updated}." if dry_run else f"Added {added}, updated {updated}.")
    if leaving and not dry_run:
        disable_leavers(leaving, actor=operator())
        print(f"Disabled {len(leaving.people)}.")


@keys.command()
def create(
    agent: Annotated[str | None, typer.Argument()] = None,
    scim: Annotated[bool, typer.Option("--scim", help="For the company's directory, not an agent.")] = False,
    user: Annotated[
        str | None, typer.Option(help="Make a personal key. Else it only opens sessions.")
    ] = None,
    pilot: Annotated[bool, typer.Option("--pilot", help="May reach probes that are in pilot.")] = False,
    expires: Annotated[float | None, typer.Option(parser=duration, metavar="90d")] = None,
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
) -> None:
    """Print a new key, and nothing else, on standard output."""
    if scim == bool(agent) or (scim and (user or pilot)):
        raise typer.BadParameter("Name an agent, or give --scim without an agent, --user or --pilot.")
    boot()
    from django.conf import settings
    from django.utils import timezone

    from reach_platform.accounts.client_setup import mcp_configurations
    from reach_platform.accounts.models import Agent, DirectoryKey, Key, User
    from reach_platform.gateway.config.changes import issue_directory_key, issue_key

    expires_at = timezone.now() + timedelta(seconds=expires) if expires else None
    if not agent:
        print(
            issue_directory_key(
                made := DirectoryKey(name=name[:100], expires_at=expires_at), actor=operator()
            )
        )
        tell(
            f"This key is shown only once. Its id is {made.prefix}. The address is {settings.REACH_PUBLIC_URL}/scim/v2"
        )
        return
    key = Key(
        agent=named(Agent.objects.all(), hint="Run `reach apply` first.", slug=agent),
        user=named(User.objects.filter(is_active=True), username=user) if user is not None else None,
        pilot=pilot,
        name=name[:100],
        expires_at=expires_at,
    )
    print(token := issue_key(key, actor=operator()))
    tell(f"This key is shown only once. Its id is {key.prefix}.")
    if key.user:
        ready = mcp_configurations(token)
        tell(f"\nFor an MCP client:\n{ready['http']}\n\nFor one that speaks only stdio:\n{ready['stdio']}")


@keys.command("list")
def list_keys() -> None:
    """List keys by their ids."""
    boot()
    from reach_platform.accounts.models import DirectoryKey, Key

    def row(key: Key | DirectoryKey, agent: str, user: str, *, pilot: bool = False) -> dict[str, str]:
        expires = f"{key.expires_at:%Y-%m-%d %H:%M}Z" if key.expires_at else "never"
        status = key.status + (", pilot" if pilot else "")
        return {
            "Id": key.prefix,
            "Agent": agent,
            "User": user,
            "Status": status,
            "Expires": expires,
            "Name": key.name,
        }

    of_agents = [
        row(key, key.agent.slug, key.user.username if key.user else "(agent key)", pilot=key.pilot)
        for key in Key.objects.select_related("agent", "user")
    ]
    print_table([*of_agents, *(row(key, "", "(SCIM)") for key in DirectoryKey.objects.all())])


@keys.command()
def revoke(key: Annotated[str, typer.Argument(help="Its id, or the key itself.")]) -> None:
    """Revoke a key, and with it its sessions."""
    boot()
    from reach_platform.accounts.models import DirectoryKey, Key
    from reach_platform.gateway.config.changes import revoke_key

    prefix = "_".join(key.split("_")[:3])
    found = DirectoryKey.objects.filter(prefix=prefix).first() or named(Key.objects.all(), prefix=prefix)
    revoke_key(found, actor=operator())
    print(f"Revoked {found.prefix}.")
