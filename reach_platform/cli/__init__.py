"""The `reach` command. Each command sets Django up itself, so that `init` and `--help` need no project."""

import atexit
import gc
import os
import sqlite3
import sys

import typer

from reach_platform.cli.commands import (
    accounts,
    ask,
    audit,
    calls,
    maintenance,
    manifest,
    mcp_bridge,
    policy,
    probes,
    project,
    run,
    serve,
    usage,
)
from reach_platform.home import UserError

app = typer.Typer(
    help="A gateway between AI agents and real systems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so secrets
    rich_markup_mode=None,
)
for module in (
    serve,
    project,
    manifest,
    policy,
    accounts,
    probes,
    audit,
    calls,
    usage,
    maintenance,
    ask,
    mcp_bridge,
    run,
):
    app.add_typer(module.commands)


def main() -> None:
    from django.db import DatabaseError

    gc.set_threshold(20_000)  # starting up makes many objects and little garbage
    atexit.register(gc.freeze)  # or Python would collect them all, just before the system does
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="reach")
    except UserError as error:
        sys.exit(str(error))
    except (DatabaseError, sqlite3.Error) as error:
        sys.exit(f"The database cannot be used: {str(error).splitlines()[0]}")
    except BrokenPipeError:
        os._exit(0)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))
