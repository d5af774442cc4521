"""`reach usage`."""

import json
from datetime import timedelta
from typing import Annotated, Literal

import typer

from reach_platform.cli.arguments import duration
from reach_platform.cli.boot import boot
from reach_platform.cli.output import print_table, tell

commands = typer.Typer()


@commands.command()
def usage(
    since: Annotated[float, typer.Option(parser=duration, metavar="30d", help="How far back.")] = "30d",  # type: ignore[assignment]
    by: Annotated[Literal["agent", "user", "department", "probe", "action"], typer.Option()] = "agent",
    form: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
) -> None:
    """Count calls, writes, denials, approvals and the tokens of results."""
    boot()
    from django.utils import timezone

    from agent_reach.text import visible
    from reach_platform.gateway.monitoring.usage import Usage

    rows = [row.as_json() for row in Usage(timezone.now() - timedelta(seconds=since)).rows(by)]
    if form == "json":
        print(json.dumps(rows, ensure_ascii=False, indent=2))
    elif rows:
        headings = {"key": by}
        print_table(
            [
                {
                    headings.get(name, name).capitalize(): visible("—" if v is None else str(v))
                    for name, v in row.items()
                }
                for row in rows
            ]
        )
    else:
        tell("There were no calls in that time.")
