"""`reach init`, `doctor` and `manage`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from reach_platform.cli import diagnostics
from reach_platform.cli.boot import boot, set_up
from reach_platform.home import UserError

commands = typer.Typer()

_SKELETON = Path(__file__).parents[1] / "skeleton"


@commands.command()
def init(name: Annotated[Path, typer.Argument(help="The folder to make.")]) -> None:
    """Make a project folder."""
    # Stored as NAME.txt, so that they are not taken for this package's own code or ignore rules.
    files = {name / path.relative_to(_SKELETON).with_suffix(""): path for path in _SKELETON.rglob("*.txt")}
    files = {path.with_name(re.sub("^dot-", ".", path.name)): source for path, source in files.items()}
    for path in files:
        if path.exists():
            raise UserError(f"{path} exists already. Nothing was written.")
    agent = re.sub(r"[^A-Za-z0-9_-]+", "-", name.resolve().name).strip("-")[:64] or "my-agent"
    for path, source in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600 if path.name == ".env" else 0o666)
        path.write_text(source.read_text("utf-8").replace("AGENT_ID", agent), "utf-8")
    (name / "logs").mkdir(exist_ok=True)
    print(
        f"Made {name}. Describe your systems in its reach.yaml, then run there:\n"
        "  reach user add YOUR_NAME --admin --group support\n"
        "  reach apply\n"
        f"  reach key create {agent} --user YOUR_NAME\n"
        "  reach serve"
    )


@commands.command()
def doctor(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say what was found.")] = False,
) -> None:
    """Check the project folder and what it depends on."""
    findings = diagnostics.run_diagnostics()
    for name, finding in findings.items():
        detail = finding.detail if verbose or finding.state != "ok" else ""
        print(f"{finding.state:<5} {name:<13} {detail}".rstrip().replace("\n", "\n" + " " * 20))
    raise typer.Exit(any(finding.state == "FAIL" for finding in findings.values()))


@commands.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)
def manage(context: typer.Context) -> None:
    """Run one of Django's own commands."""
    from django.core.management import execute_from_command_line

    if context.args[:1] in (["migrate"], ["makemigrations"], ["showmigrations"]):
        set_up()
    else:
        boot()
    execute_from_command_line(["reach manage", *context.args])
