import os
from typing import Annotated

import typer

from reach_platform.home import UserError

commands = typer.Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.")],
    only_probes: Annotated[
        bool, typer.Option("--only-probes", help="Refuse every host that is no probe's.")
    ] = False,
    allow: Annotated[
        list[str] | None, typer.Option(help="With --only-probes: a host to let through, or *.example.com.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A token variable to leave as it is.")] = None,
) -> None:
    """Run a program whose requests to your probes go through the gateway at REACH_URL."""
    from reach_platform.cli.run.launch import launch

    url, key = (os.environ.get(name, "").strip() for name in ("REACH_URL", "REACH_KEY"))
    if not url.startswith(("http://", "https://")):
        raise UserError("Set REACH_URL to the gateway's address, such as http://127.0.0.1:8000.")
    if not (key.isascii() and key.isprintable()):
        raise UserError("REACH_KEY has a character that no key has. Copy it again.")
    launch(url, key, command, allowed=(allow or []) if only_probes else None, kept=keep or [])
