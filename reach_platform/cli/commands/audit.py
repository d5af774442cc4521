"""`reach trace`, `logs` and `audit`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach import exact_json
from reach_platform.cli.arguments import cutoff, past_moment
from reach_platform.cli.boot import boot, operator
from reach_platform.home import UserError

commands = typer.Typer()
audit = typer.Typer(help="Verify, prove, export or archive the audit log.", no_args_is_help=True)
commands.add_typer(audit, name="audit")

_LONGEST_FACT = 2000


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _when(event: Any) -> str:
    from django.utils.timezone import localtime

    return str(localtime(event.at).isoformat(sep=" ", timespec="milliseconds"))


def _events_of(typed: str) -> Any:
    from audit.models import Event

    prefix, matches = typed.strip().lower().rstrip(".…"), list[dict[str, str]]()
    for column in ("call_id", "trace_id") if prefix else ():
        starting = Event.objects.filter(**{f"{column}__startswith": prefix})
        matches += [{column: found} for found in starting.values_list(column, flat=True).distinct()[:6]]
    if not matches:
        raise UserError(f"No call or trace has an id that starts with '{typed}'.")
    if len(matches) > 1:
        some = ", ".join(found for match in matches[:5] for found in match.values())
        raise UserError(f"Several ids start with '{typed}': {some}. Give more of it.")
    return Event.objects.filter(**matches[0])


@commands.command()
def trace(request_id: Annotated[str, typer.Option(help="A call id, trace id or unique prefix.")]) -> None:
    """Tell the story of a call, or of all the calls in a trace."""
    boot(any_keys=True)
    from audit import snapshots, timeline
    from audit.models import Kind
    from audit.reading import in_order

    subject = None
    for event in in_order(_events_of(request_id)):
        if subject != (subject := event.call_id):
            who = timeline.visible(f"agent {event.agent}, user {event.user}, probe {event.probe or '-'}")
            print(f"{f'Call {subject}' if subject else 'Request'} (trace {event.trace_id}): {who}")
        step = timeline.tell(event)
        print(f"\n{_when(event)}  #{event.seq}  {step.headline}  [{timeline.visible(event.actor)}]")
        for name, text in step.facts:
            print(f"    {name}: {_cut(text, _LONGEST_FACT)}".replace("\n", "\n        "))
        if event.kind == Kind.SNAPSHOT_TAKEN and event.data.get("stage") == "after":
            for change in snapshots.changes_of(event.call_id) or ():
                before, after = (change.text_of(side) or "-" for side in (change.before, change.after))
                line = f"{timeline.shown(change.path)}: {before} → {after}"
                print(f"    changed {_cut(line, _LONGEST_FACT)}".replace("\n", "\n        "))


@commands.command()
def logs(
    probe: Annotated[str | None, typer.Option(help="Only this probe's events.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, max=1_000_000)] = 50,
) -> None:
    """Print the latest audit events, one a line."""
    boot(any_keys=True)
    from audit import timeline
    from audit.models import Event
    from audit.reading import in_order
    from probes.models import Probe
    from reach_platform.cli.arguments import named

    events = Event.objects.filter(**{"probe": named(Probe.objects.all(), slug=probe).slug} if probe else {})
    last = events.order_by("-seq").values_list("seq", flat=True)[lines : lines + 1].first()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for event in in_order(events, after=last):
                facts = dict(timeline.tell(event).facts)
                gist = " ".join(facts[name] for name in ("object", "action", "error") if name in facts)
                parts = (
                    _when(event),
                    event.kind,
                    event.call_id[:8],
                    event.user,
                    event.probe,
                    _cut(gist, 200),
                )
                print(timeline.visible("  ".join(filter(None, parts))).replace("\n", " "), flush=True)
                last = event.seq
            if not follow:
                return
            time.sleep(0.5)


def _heads_in(given: str) -> list[dict[str, Any]]:
    from audit.heads import found_in

    try:
        found = found_in(given) or found_in(Path(given).read_text("utf-8", "replace").replace("\0", ""))
    except ValueError as error:
        raise UserError(str(error)) from None
    if not found:
        raise UserError(f"{given} holds no signed head.")
    return found


@audit.command()
def verify(
    archives: Annotated[
        list[Path] | None, typer.Option("--archive", help="Check this archive's file too.")
    ] = None,
    head: Annotated[
        list[str] | None,
        typer.Option(help="A signed head that you kept: its text, or a file with any number."),
    ] = None,
) -> None:
    """Prove that the audit log is whole, or say where it is not."""
    boot(any_keys=True)
    from rich.console import Console
    from rich.progress import Progress

    from audit.archive import span_of
    from audit.models import Head
    from audit.verify import verify as verify_chain
    from reach_platform.cli import key_check

    kept = [found for given in head or () for found in _heads_in(given)]
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Verifying", total=Head.objects.values_list("seq", flat=True).first())
        report = verify_chain(kept, progress=lambda seq: bar.update(task, completed=seq))
    report.warnings += filter(None, [key_check.mismatch()])
    report.faults += [
        f"{path} is not an archive of this log as it was written."
        for path in archives or ()
        if not span_of(path)
    ]
    for line in [*dict.fromkeys(report.faults), *(f"Warning: {warning}" for warning in report.warnings)]:
        print(line)
    print(
        f"FAILED: {report.events} events read." if report.faults else f"OK: {report.events} events verified."
    )
    raise typer.Exit(bool(report.faults))


@audit.command()
def public_key(
    every: Annotated[
        bool, typer.Option("--all", help="Also the earlier keys that are still configured.")
    ] = False,
) -> None:
    """Print the Ed25519 key that checks signed heads and receipts."""
    boot()
    from audit.heads import public_keys

    print("\n".join(public_keys()[: None if every else 1]))


@audit.command("head")
def print_head() -> None:
    """Print a signed head, to keep elsewhere."""
    boot()
    from audit import heads

    if (head := heads.sign_head()) is None:
        raise UserError("The audit log is empty.")
    print(heads.as_line(head))


@audit.command()
def receipt(
    call_id: Annotated[str, typer.Argument(help="The id of a call or a plan, or a unique prefix.")],
) -> None:
    """Print the events of one call or plan, with the proof that they are in the log."""
    boot()
    from audit.receipts import NoReceipt
    from reach_platform.gateway.plans.records import receipt_of

    calls = set(_events_of(call_id).exclude(call_id="").values_list("call_id", flat=True))
    if len(calls) != 1:
        raise UserError("Give the id of one call.")
    try:
        print(receipt_of(calls.pop()))
    except NoReceipt as error:
        raise UserError(str(error)) from None


@audit.command()
def check_receipt(
    file: Path, key: Annotated[str, typer.Option(help="What `reach audit public-key` printed.")]
) -> None:
    """Check a receipt. It needs no project folder, database or secret."""
    import json

    from agent_reach import receipts
    from agent_reach.text import visible

    content = file.read_bytes()
    try:
        checked = receipts.check_receipt(content.decode(json.detect_encoding(content), "replace"), key)
    except receipts.InvalidReceipt as error:
        print(f"FAILED: {error}")
        raise typer.Exit(1) from None
    for event in checked["events"]:
        print(visible(f"{event['at']}  {event['kind']}  {event['actor']}"))
    print(f"OK: {len(checked['events'])} events of call {checked['call_id']} are in the signed log.")


@audit.command()
def archive(
    file: Annotated[Path, typer.Argument(help="A new file, in the format of `export`.")],
    before: Annotated[str, typer.Option(help="A date, a time, or an age such as 365d.")],
) -> None:
    """Move the bodies and snapshots of old events out of the database."""
    boot()
    from audit.archive import archive as move_out
    from audit.verify import verify as verify_chain

    moment = cutoff(before, "--before")
    for fault in verify_chain().faults:  # archiving would destroy the evidence
        raise UserError(f"Nothing was archived. {fault}")
    span = move_out(file, before=moment, actor=operator().label)
    print(
        f"Events {span.first} to {span.last} are in {file}." if span else "No event is left that is so old."
    )


@audit.command()
def export(
    since: Annotated[str | None, typer.Option(help="A date, a time, or an age such as 7d.")] = None,
    user: str | None = None,
    probe: str | None = None,
) -> None:
    """Write events as JSON Lines, with their snapshots."""
    boot(any_keys=True)
    from audit.models import Event
    from audit.reading import exported, in_order, involving

    wanted = {"at__gte": since and past_moment(since, "--since"), "probe": probe}
    events = Event.objects.filter(**{name: value for name, value in wanted.items() if value})
    events = events.filter(involving(user)) if user else events
    if not events.exists():  # not an error, since the log outlives the people and probes that it names
        typer.echo("No event matches. Names must be spelt exactly, capitals included.", err=True)
    for event in in_order(events):
        print(exact_json.dumps(exported(event)))
