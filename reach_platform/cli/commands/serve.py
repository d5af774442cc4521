"""`reach serve`, `worker`, `scheduler` and `demo`."""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from reach_platform.cli.boot import boot
from reach_platform.home import Home, UserError

commands = typer.Typer()
logger = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]


def _boot_service() -> Home:
    """Where no person is watching, a program reads the log."""
    if not (sys.stderr.isatty() or Home.current().variables().get("REACH_LOG_FORMAT")):
        os.environ["REACH_LOG_FORMAT"] = "json"
    if Home.current().restoring.exists():
        raise UserError(
            "A restore was interrupted. Run it again, or `reach restore --loaded` if the data is there."
        )
    logging.captureWarnings(True)
    return boot()


@commands.command()
def demo(port: Port = 8000) -> None:
    """Run the whole product with sample systems and people, in a folder that is removed afterwards."""
    from reach_platform.cli.processes import server

    with tempfile.TemporaryDirectory(prefix="reach-demo-", ignore_cleanup_errors=True) as folder:
        # Never a real installation, whatever the environment names.
        for name in [name for name in os.environ if name.startswith("REACH_") or name == "DATABASE_URL"]:
            if name not in ("REACH_CHROMIUM", "REACH_TIME_ZONE"):
                del os.environ[name]
        os.environ |= {"REACH_HOME": folder, "REACH_LOG_LEVEL": "warning"}
        listener = server.listen("127.0.0.1", port)
        home = boot()
        from reach_platform.demo.stage import staged

        with staged(Path(folder)) as greeting:
            server.serve(home, listener, workers=1, greeting=greeting)


@commands.command()
def serve(
    host: str = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Server processes.")] = 1,
) -> None:
    """Run the server, with its own worker and scheduler unless REACH_BROKER_URL is set."""
    from reach_platform.cli.processes import server

    listener = server.listen(host, port)
    home = _boot_service()
    from django.conf import settings

    from reach_platform.cli.processes.network_check import check_network_safety

    check_network_safety(listener)
    greeting = f"Agent-Reach is ready. The admin is at {settings.REACH_PUBLIC_URL}/admin/"
    server.serve(home, listener, workers=workers, greeting=greeting, may_fork=True)


@commands.command()
def worker() -> None:
    """Run approved calls and other background work."""
    _boot_service()
    from reach_platform.cli.processes.worker import run_worker

    logger.info("The worker is starting.")
    run_worker()


@commands.command()
def scheduler() -> None:
    """Start the periodic work. Run one of these beside the workers."""
    _boot_service()
    from reach_platform.cli.processes.worker import run_scheduler

    logger.info("The scheduler is starting.")
    run_scheduler()
