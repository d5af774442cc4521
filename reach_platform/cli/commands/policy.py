"""`reach policy`."""

import json
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from reach_platform.cli.arguments import past_moment
from reach_platform.cli.boot import boot
from reach_platform.cli.output import print_table

commands = typer.Typer()
policy = typer.Typer(help="Test the policies, on examples or on recorded calls.", no_args_is_help=True)
commands.add_typer(policy, name="policy")


@policy.command()
def test(file: Path) -> None:
    """Run a list of example calls against the folder's files, and compare the decisions with those expected."""
    home = boot()
    from reach_platform.manifest.policy_tests import run_examples

    results = run_examples(home, file)
    for number, result in enumerate(results, 1):
        example = result.example
        outcome = result.decision if result.passed else f"expected {example.expect}, got {result.decision}"
        if result.decision == "deny" or not result.passed:  # a mistake in the example is denied too
            outcome += f": {result.why}"
        print(f"{'ok' if result.passed else 'FAIL':<5}{number}. {example.name or example.action}: {outcome}")
    failed = sum(not result.passed for result in results)
    print(f"{len(results) - failed} passed, {failed} failed.")
    raise typer.Exit(bool(failed))


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


_MOST_LISTED = 50


def _in_words(outcome: str | None, approvers: str | None) -> str:
    return f"{outcome} ({approvers})" if approvers else str(outcome)


@policy.command()
def replay(
    file: Path,
    since: Annotated[
        str | None, typer.Option(help="A date, or an age such as 30d. Default: all calls.")
    ] = None,
    format: Annotated[Format, typer.Option()] = Format.TABLE,
) -> None:
    """Decide the recorded calls again with FILE as a policy, and list those that would change."""
    home = boot()
    from reach_platform.gateway.policy import replay as recorded
    from reach_platform.gateway.policy.engine import policies_with
    from reach_platform.manifest.files.policy_files import read_policy
    from reach_platform.manifest.validation.rule_advice import policy_warnings

    start, draft = past_moment(since, "--since") if since else None, read_policy(file, home)
    draft.validate()
    console, calls, undecided, changed = Console(stderr=True), 0, 0, []
    if watching := [rule["id"] for rule in draft.draft.row.rules if rule.get("mode") == "watch"]:
        hint = "Leave `mode` out to see what they would do."
        typer.echo(f"Rules in watch mode change no call: {', '.join(watching)}. {hint}", err=True)
    policies = policies_with(draft.draft.row)
    [drafted] = [policy for policy in policies if policy.id == draft.draft.row.slug]
    for warning in policy_warnings(drafted):
        typer.echo(f"Warning: {warning}", err=True)
    results = recorded.replay(policies, since=start)
    total = recorded.calls_since(start).count()
    for result in track(
        results, "Replaying", total, console=console, transient=True, disable=not console.is_terminal
    ):
        calls, undecided = calls + 1, undecided + (result.would_be is None)
        if result.changed:
            changed.append(result)
    if format == Format.JSON:
        print(json.dumps({"calls": calls, "undecided": undecided, "changed": [*map(asdict, changed)]}))
        return
    print_table(
        [
            {
                "Call": one.id,
                "Action": one.action,
                "Was": _in_words(one.was, one.needed),
                "Would be": _in_words(one.would_be, one.would_need),
                "Rule": one.rule or "",
            }
            for one in changed[-_MOST_LISTED:]
        ]
    )
    if len(changed) > _MOST_LISTED:
        print(f"These are the latest {_MOST_LISTED}. `--format json` lists them all.")
    for (was, would_be, rule), count in Counter(
        (_in_words(one.was, one.needed), _in_words(one.would_be, one.would_need), one.rule) for one in changed
    ).most_common():
        print(f"{count} from {was} to {would_be}" + (f" (rule {rule})" if rule else ""))
    print(f"{calls} calls: {len(changed)} would change, {undecided} undecided.")
