"""`reach test` and `revoke`."""

from typing import Annotated

import typer

from reach_platform.cli.boot import boot, operator
from reach_platform.cli.lookup import duration, named

commands = typer.Typer()


@commands.command()
def test(
    probe: str, timeout: Annotated[float, typer.Option(parser=duration, metavar="SECONDS")] = 10.0
) -> None:
    """Check one probe's target, without changing anything there."""
    home = boot()
    from probes.models import Probe
    from reach_platform.gateway.health import check_probe
    from reach_platform.manifest.applying import apply_if_changed

    apply_if_changed(home)
    row = named(Probe.objects.all(), slug=probe)
    checked = check_probe(row, timeout=timeout, actor=operator().label)
    lines = {
        "Probe": row.slug,
        "Status": "ok" if checked.health.ok else "failed",
        "Latency": "-" if checked.latency_ms is None else f"{checked.latency_ms}ms",
        "Auth": checked.health.credential,
        **row.kind.boundary(),
        "Detail": checked.health.detail,
    }
    for label, text in lines.items():
        print(f"{label}: {text}")
    raise typer.Exit(not checked.health.ok)


@commands.command()
def revoke(probe: str) -> None:
    """Withdraw a probe: hide its actions, cancel its waiting calls, drop its tokens and connections."""
    boot()
    from probes.models import Probe
    from reach_platform.gateway.revoking import revoke_probe

    cancelled = revoke_probe(named(Probe.objects.all(), slug=probe), actor=operator())
    print(f"Revoked {probe}; {cancelled} waiting call(s) cancelled. An admin can restore it on its page.")
