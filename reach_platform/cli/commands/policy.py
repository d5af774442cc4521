"""`reach policy`."""

from pathlib import Path

import typer

from reach_platform.cli.boot import boot

commands = typer.Typer()
policy = typer.Typer(help="Test the policies.", no_args_is_help=True)
commands.add_typer(policy, name="policy")


@policy.command()
def test(file: Path) -> None:
    """Run a list of example calls against the folder's files, and compare the decisions with those expected."""
    home = boot()
    from reach_platform.manifest.policy_tests import run_examples

    results = run_examples(home, file)
    for number, result in enumerate(results, 1):
        example = result.example
        outcome = (
            result.decision
            if result.passed
            else f"expected {example.expect}, got {result.decision}: {result.why}"
        )
        print(f"{'ok' if result.passed else 'FAIL':<5}{number}. {example.name or example.action}: {outcome}")
    failed = sum(not result.passed for result in results)
    print(f"{len(results) - failed} passed, {failed} failed.")
    raise typer.Exit(bool(failed))
