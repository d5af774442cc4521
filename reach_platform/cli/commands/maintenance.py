"""`reach prune`, `reseal`, `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from reach_platform.cli.arguments import cutoff
from reach_platform.cli.boot import boot, check_connection, operator, set_up
from reach_platform.home import UserError

commands = typer.Typer()


@commands.command()
def prune(
    results: Annotated[str | None, typer.Option(help="Results older than this date or age.")] = None,
    memory: Annotated[str | None, typer.Option(help="Memories older than this date or age.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Remove old results, with their previews and requests in words, or old memories."""
    if not (results or memory):
        raise typer.BadParameter("Give --results or --memory, such as --results 90d.")
    boot()
    from audit.chain import record
    from audit.models import Kind
    from reach_platform.gateway.jobs import retention
    from reach_platform.intents.models import Intent

    results_before = cutoff(results, "--results") if results else None
    memory_before = cutoff(memory, "--memory") if memory else None
    deleted = {"intents": Intent.objects.filter(created_at__lt=results_before)} if results_before else {}
    deleted |= {"memories": retention.old_memories(memory_before)} if memory_before else {}  # type: ignore[dict-item]
    counts = {"results": retention.old_results(results_before).count()} if results_before else {}
    counts |= {name: rows.count() for name, rows in deleted.items()}
    limits = {"results before": results_before, "memory before": memory_before}
    told = {name: moment.isoformat(" ", "seconds") for name, moment in limits.items() if moment}
    if not dry_run:
        record(Kind.PRUNED, told | counts, actor=operator().label)
        if results_before:
            retention.prune_results(results_before)
        for rows in deleted.values():
            retention.delete(rows)
    said = ", ".join(f"{count} {name}" for name, count in counts.items())
    print(f"{'Would remove' if dry_run else 'Removed'} {said} ({', '.join(map(' '.join, told.items()))}).")


@commands.command()
def reseal(
    lost_keys: Annotated[
        bool,
        typer.Option("--lost-keys", help="Go on with the present keys, and erase what they cannot open."),
    ] = False,
) -> None:
    """Encrypt every stored secret under the first of REACH_ENCRYPTION_KEYS."""
    boot(any_keys=lost_keys)
    from audit.chain import record
    from audit.heads import sign_head
    from audit.models import Kind
    from probes import resealing
    from reach_platform.accounts import mfa

    parts = [step(erase_unreadable=lost_keys) for step in (resealing.reseal, mfa.reseal)]
    done, unreadable = sum(count for count, _ in parts), [name for _, names in parts for name in names]
    told = {"rows": done, "erased" if lost_keys else "unreadable": unreadable}
    record(Kind.RESEALED, told, actor=operator().label)
    sign_head()
    if unreadable and lost_keys:
        print(f"Erased the secrets of: {', '.join(unreadable)}. Run `reach apply`, or enter them again.")
    elif unreadable:
        raise UserError(
            f"No configured key opens the secrets of: {', '.join(unreadable)}. They are unchanged. "
            "Add their key to the end of REACH_ENCRYPTION_KEYS, and run this again."
        )
    print(f"{done} stored secret(s) are now under the first encryption key. The others can go.")


@commands.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Copy the database, while it is in use."""
    boot()
    from reach_platform.cli.database import backups

    events = backups.make(folder, actor=operator().label)
    print(f"{folder} holds the database up to audit event {events}. It holds no keys: keep those apart.")


@commands.command()
def restore(
    folder: Annotated[Path | None, typer.Argument(help="Made by `reach backup`.")] = None,
    loaded: Annotated[bool, typer.Option("--loaded", help="Other tools have restored the database.")] = False,
) -> None:
    """Load a backup into an unused database. Stop every server and worker first."""
    if (folder is not None) == loaded:
        raise typer.BadParameter("Give either a backup's folder or --loaded.")
    set_up()
    check_connection()
    from audit import mirror
    from reach_platform.cli.database import backups
    from reach_platform.gateway.jobs import recovery

    if folder:
        backups.load(folder)
    home = boot()
    later = mirror.set_aside()
    unknown = recovery.settle_restored(actor=operator())
    home.restoring.unlink(missing_ok=True)
    print(f"Restored. {unknown} write(s) may have run since the backup: resolve them in the admin.")
    if later:
        print(f"What happened after the backup is in {later}. Repeat any revocations that it shows.")
    print("On each other machine, rename logs/reach-audit.log and read it in the same way.")
