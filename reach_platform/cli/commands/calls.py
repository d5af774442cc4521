"""`reach calls`."""

import math
import sys
from enum import StrEnum
from typing import Annotated

import typer

from reach_platform.cli.arguments import past_moment
from reach_platform.cli.boot import boot, operator

commands = typer.Typer()
calls = typer.Typer(help="Export calls.", no_args_is_help=True)
commands.add_typer(calls, name="calls")

Moment = Annotated[str | None, typer.Option(help="A date, a time, or an age such as 7d.")]


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"


@calls.command()
def export(
    search: Annotated[str, typer.Option(help="As in the admin, such as: 1001 amount=100..500")] = "",
    since: Moment = None,
    until: Moment = None,
    action: str | None = None,
    agent: str | None = None,
    user: str | None = None,
    approver: str | None = None,
    effect: Effect | None = None,
    format: Format = Format.CSV,
) -> None:
    """Write calls, newest first, with their parameters, approvers and changes."""
    boot()
    from audit.chain import record
    from audit.models import Kind
    from reach_platform.admin.base.exports import lines_of
    from reach_platform.admin.records import call_export, call_search
    from reach_platform.gateway.calls import search_index
    from reach_platform.gateway.models import Call

    wanted = {
        "created_at__gte": since and past_moment(since, "--since"),
        "created_at__lt": until and past_moment(until, "--until"),
        "action_name": action,
        "agent__slug": agent,
        "user__username": user,
        "write": effect and effect == Effect.WRITE,
    }
    wanted = {name: value for name, value in wanted.items() if value is not None}
    if search:
        search_index.catch_up(seconds=math.inf)
    found = call_search.search(Call.objects.filter(**wanted), search)
    found = call_search.decided_by(found, approver) if approver else found
    filters = {
        name: str(value)
        for name, value in (wanted | {"q": search, "approver": approver}).items()
        if value is not None
    }
    record(Kind.EXPORTED, {"object": f"calls.{format}", "filters": filters}, actor=operator().label)
    sys.stdout.writelines(lines_of(call_export.exported(found), call_export.COLUMNS, format))
