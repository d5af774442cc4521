"""`reach test`, `scan` and `revoke`."""

import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.progress import track

from agent_reach import exact_json
from reach_platform.cli.arguments import duration, named
from reach_platform.cli.boot import boot, operator
from reach_platform.cli.output import print_table

commands = typer.Typer()

_SCANNED_AT_ONCE = 16


def _boot_and_apply() -> None:
    home = boot()
    from reach_platform.manifest.apply.run import apply_if_changed

    if (report := apply_if_changed(home)) and report.changes:
        print(f"Applied the project's files first: {len(report.changes)} change(s).", file=sys.stderr)


@commands.command()
def test(
    probe: str, timeout: Annotated[float, typer.Option(parser=duration, metavar="SECONDS")] = 10.0
) -> None:
    """Check one probe's target, without changing anything there."""
    _boot_and_apply()
    from probes.models import Probe
    from reach_platform.gateway.monitoring.health import check_probe

    row = named(Probe.objects.all(), slug=probe)
    checked = check_probe(row, timeout=timeout, actor=operator().label)
    lines = {
        "Probe": row.slug,
        "Status": "ok" if checked.passed else "failed",
        "Latency": "-" if checked.latency_ms is None else f"{checked.latency_ms}ms",
        "Auth": checked.health.credential,
        **row.kind.boundary(),
        "Detail": checked.detail,
    }
    for label, text in lines.items():
        print(f"{label}: {text}")
    raise typer.Exit(not checked.passed)


@commands.command()
def scan(format: Annotated[Literal["table", "json"], typer.Option()] = "table") -> None:
    """Check and score every probe."""
    _boot_and_apply()
    from django.db import connection

    from probes.models import Probe
    from reach_platform.gateway.monitoring.scores import score_probe

    def rate(probe: Probe) -> dict[str, Any]:
        earlier = probe.checks.filter(full=True).first()
        check = score_probe(probe, actor=operator().label, full=True)
        connection.close()
        change = round(check.score - earlier.score, 2) if earlier else None
        figures = {"score": check.score, "change": change, "grade": check.grade, "parts": check.parts}
        return {"id": probe.slug, "type": probe.type, **figures, "advice": check.advice}

    active = list(Probe.objects.filter(state=Probe.State.ACTIVE))
    with ThreadPoolExecutor(_SCANNED_AT_ONCE) as pool:
        jobs, console = [pool.submit(rate, probe) for probe in active], Console(stderr=True)
        quiet = not console.is_terminal
        list(
            track(
                as_completed(jobs),
                "Checking",
                total=len(jobs),
                console=console,
                transient=True,
                disable=quiet,
            )
        )
    scores = [job.result() for job in jobs]
    if format == "json":
        print(exact_json.dumps(scores, indent=2))
    else:
        print_table([_scan_row(score) for score in scores])


def _scan_row(score: dict[str, Any]) -> dict[str, str]:
    return {
        "Probe": score["id"],
        "Type": score["type"],
        "Score": f"{score['score']:.2f}",
        "Change": "new" if score["change"] is None else f"{score['change']:+.2f}",
        "Grade": score["grade"],
        "Advice": exact_json.dumps(score["advice"])[1:-1],
    }


@commands.command()
def revoke(probe: str) -> None:
    """Withdraw a probe: hide its actions, cancel its waiting calls, drop its tokens and connections."""
    boot()
    from probes.models import Probe
    from reach_platform.gateway.config.probes import revoke_probe

    cancelled = revoke_probe(named(Probe.objects.all(), slug=probe), actor=operator())
    print(f"Revoked {probe}; {cancelled} waiting call(s) cancelled. An admin can restore it on its page.")
