"""`reach apply`."""

from pathlib import Path
from typing import Annotated

import typer

from reach_platform.cli.boot import boot, operator
from reach_platform.cli.output import print_table

commands = typer.Typer()


@commands.command()
def apply(
    file: Annotated[Path | None, typer.Argument(help="Default: the project's reach.yaml.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the difference; change nothing.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Likewise, and exit 1 if there is one.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edits made in the admin.")] = False,
) -> None:
    """Write a manifest to the database, and show the difference."""
    home = boot(create=bool(file and file.is_file()))
    from audit.story import shown
    from reach_platform.manifest.applying import apply_file

    report = apply_file(home, file or home.manifest, actor=operator(), force=force, dry_run=dry_run or check)
    for change in report.changes:
        print(f"{'+' if change.created else '~'} {change.name}")
        for key, values in () if change.created else change.fields.items():
            print(f"    {key}: {shown(values['from'])} → {shown(values['to'])}")
    for kept in report.kept:
        print(f"! kept an edit made in the admin: {kept}")
    outcome = "would be made" if dry_run or check else "made"
    print(f"{len(report.changes)} change(s) {outcome}.\n" if report.changes else "No changes.\n")
    print_table(report.actions)
    for warning in report.warnings:
        print(f"Warning: {warning}")
    raise typer.Exit(check and bool(report.changes or report.kept))
