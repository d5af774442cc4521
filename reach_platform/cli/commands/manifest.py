"""`reach apply`, `export` and `import`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from reach_platform.cli.arguments import named
from reach_platform.cli.boot import boot, operator
from reach_platform.cli.output import print_table, tell
from reach_platform.home import UserError

commands = typer.Typer()
importing = typer.Typer(help="Make manifest entries from another description.", no_args_is_help=True)
commands.add_typer(importing, name="import")


@commands.command()
def apply(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A manifest, a download, or a folder of them. Default: the project's reach.yaml."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the difference; change nothing.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Likewise, and exit 1 if there is one.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edits made in the admin.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Withdraw what a folder's deleted files defined.")
    ] = False,
) -> None:
    """Write a manifest, or a folder of manifests and policies, to the database, and show the difference."""
    if prune and not (file and file.is_dir()):
        raise typer.BadParameter("--prune needs a folder.")
    home = boot(create=bool(file and file.exists()))
    from audit.timeline import shown
    from reach_platform.manifest.apply.folder import apply_folder
    from reach_platform.manifest.apply.run import apply_file

    how: dict[str, Any] = {"actor": operator(), "force": force, "dry_run": dry_run or check}
    if file and file.is_dir():
        report = apply_folder(home, file, prune=prune, **how)
    else:
        report = apply_file(home, file or home.manifest, **how)
    for change in report.changes:
        print(f"{'+' if change.created else '~'} {change.name}")
        for key, values in change.fields.items() if check or not change.created else ():
            was = "" if change.created else f"{shown(values['from'])} → "
            if values["to"] or not change.created:
                print(f"    {key}: {was}{shown(values['to'])}")
    for name in report.left_behind:
        print(f"- {name}: its file is gone. --prune withdraws it.")
    for kept in report.kept:
        print(f"! kept an edit made in the admin: {kept}")
    if report.kept:
        print("  --force overwrites such edits.")
    outcome = "would be made" if dry_run or check else "made"
    differs = bool(report.changes or report.kept or report.left_behind)
    print(f"{len(report.changes)} change(s) {outcome}.\n" if differs else "No changes.\n")
    if report.ended_calls:
        ends = "would void" if dry_run or check else "voided"
        print(f"This {ends} {report.ended_calls} waiting call(s). Their agents must ask again.\n")
    print_table(report.actions)
    for warning in report.warnings:
        print(f"Warning: {warning}")
    raise typer.Exit(check and differs)


@commands.command()
def export(
    agent: Annotated[str | None, typer.Argument(help="Default: the only one, or the project's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every agent, probe and policy.")] = False,
) -> None:
    """Print an agent's manifest, or the whole configuration, without secrets."""
    home = boot()
    from reach_platform.accounts.models import Agent
    from reach_platform.gateway.models import Policy
    from reach_platform.manifest.export import manifest_of, whole_configuration
    from reach_platform.manifest.files.document import Document
    from reach_platform.manifest.files.yaml_writer import as_yaml

    if everything:
        if agent:
            raise typer.BadParameter("Give an agent or --all, not both.")
        print(as_yaml(whole_configuration()), end="")
        return
    known = list(Agent.objects.values_list("slug", flat=True))
    if agent is None and len(known) > 1 and home.manifest.exists():
        with suppress(UserError, LookupError, TypeError):
            agent = Document(home.manifest, home.variables()).data["agent"]["id"]
    if agent is None and len(known) != 1:
        raise UserError(
            f"Name the agent: {', '.join(known)}. Or give --all."
            if known
            else "There is no agent. Run `reach apply` first."
        )
    print(as_yaml(manifest_of(named(Agent.objects.all(), slug=agent or known[0]))), end="")
    if Policy.objects.filter(is_active=True).exists():
        tell("A manifest holds no policies. `reach export --all` prints the whole configuration.")


def _repeatable(text: str) -> Any:
    return typer.Option(help=f"{text} May be repeated.")


@importing.command()
def openapi(
    file: Annotated[Path, typer.Argument(help="Swagger 2.0 or OpenAPI 3, as JSON or YAML.")],
    id: Annotated[str | None, typer.Option(help="The probe's id, which starts each action's name.")] = None,
    base_url: Annotated[str | None, typer.Option(help="What the document's paths are added to.")] = None,
    tag: Annotated[list[str] | None, _repeatable("Only operations with this tag.")] = None,
    path: Annotated[list[str] | None, _repeatable("Only this path and those below.")] = None,
    operation: Annotated[list[str] | None, _repeatable("Only the operation with this operationId.")] = None,
    method: Annotated[list[str] | None, _repeatable("Only this HTTP method.")] = None,
    trusted: Annotated[
        bool,
        typer.Option(
            "--trusted", help="Outsiders cannot write what it returns, so reads get no `untrusted` label."
        ),
    ] = False,
    update: Annotated[
        Path | None, typer.Option(help="Import again into this manifest, keeping its edits.")
    ] = None,
) -> None:
    """Print a `probes:` list for a manifest, or update one. Nothing is fetched or applied."""
    from agent_reach.text import visible
    from reach_platform.manifest.files.yaml_parser import MAX_BYTES
    from reach_platform.manifest.files.yaml_writer import as_yaml
    from reach_platform.manifest.openapi.importer import Selection, import_openapi
    from reach_platform.manifest.openapi.update import update_manifest

    selection = Selection(tag or (), path or (), operation or (), method or (), trusted)
    if update:
        done = update_manifest(update, file, probe_id=id, base_url=base_url, selection=selection)
        lists = {
            "added": [one["name"] for one in done.added],
            "changed": [*done.changed],
            "removed": done.removed,
        }
        print("".join(f"{verb}: {name}\n" for verb, names in lists.items() for name in names), end="")
        summary = f"{update}: {', '.join(f'{len(names)} {verb}' for verb, names in lists.items())}."
        details = [f"{name}: {'; '.join(found)}" for name, found in done.changed.items()]
        skipped, notes = done.skipped, [*details, *done.notes]
    elif id is not None and base_url is not None:
        imported = import_openapi(file, probe_id=id, base_url=base_url, selection=selection)
        print(text := as_yaml({"probes": [imported.probe]}), end="")
        if len(text.encode()) > MAX_BYTES:
            imported.notes.append("This is over the 10 MB that a manifest may have. Import fewer operations.")
        summary = (
            f"Imported {len(imported.probe['actions'])} operation(s), and skipped {len(imported.skipped)}."
        )
        skipped, notes = imported.skipped, imported.notes
    else:
        raise typer.BadParameter("Give --id and --base-url, or --update.")
    tell(visible("\n".join([*(f"Skipped {line}" for line in skipped), summary, *notes])))


@importing.command("mcp", context_settings={"allow_interspersed_args": True})
def mcp_server(
    server: Annotated[list[str], typer.Argument(help="Its URL, or after --, the command that starts it.")],
    id: Annotated[str | None, typer.Option(help="The probe's id. Default: from the server's name.")] = None,
    tool: Annotated[list[str] | None, _repeatable("Only this tool.")] = None,
) -> None:
    """Print a probe with a server's tools, and its hints as suggestions. A token comes from MCP_TOKEN."""
    boot()
    from reach_platform.manifest.mcp_import import import_server

    print(import_server(server, probe_id=id, only=tool or [], actor=operator().label), end="")
    tell(
        "Every tool waits for approval. Uncomment the suggestions that you agree with, and add `allow` and `approvers`."
    )
