"""Applying every manifest and policy below a folder, in one transaction."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from django.db import transaction

from audit.actors import Actor
from probes.models import Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.models import Policy
from reach_platform.gateway.monitoring.health import protection_warnings
from reach_platform.gateway.review import voiding
from reach_platform.home import Home
from reach_platform.manifest.apply.rows import RowWriter
from reach_platform.manifest.apply.run import Report
from reach_platform.manifest.apply.writer import retire_unlisted_probes, write_manifests, write_policy
from reach_platform.manifest.files.document import ManifestError, shown_path
from reach_platform.manifest.files.folder import read_folder
from reach_platform.manifest.models import AppliedFolder
from reach_platform.manifest.validation import advice


def apply_folder(home: Home, path: Path, *, actor: Actor, force: bool, dry_run: bool, prune: bool) -> Report:
    """Raises ManifestError, having changed nothing."""
    folder, report = read_folder(path, home), Report()
    record = _record_of(str(path.resolve()), folder.defines)
    if not (folder.manifests or folder.policies or record.defines):
        raise ManifestError(f"{shown_path(path)} holds no manifest and no policy.")
    with transaction.atomic() if dry_run else nullcontext():
        with changing(actor) as changes:
            writer = partial(RowWriter, changes, report.kept, force=force)
            agents = write_manifests([(one, writer(owns=bool(one.owner))) for one in folder.manifests])
            for file in folder.policies:
                write_policy(file, writer())
            gone = sorted(name for name in set(record.defines) - folder.defines if _row_named(name))
            for name in gone if prune else ():
                _withdraw(name, writer())
            report.left_behind = [] if prune else gone
            _remember(record, folder.defines, report.left_behind)
        report.changes, report.ended_calls = changes.made, changes.ended_calls
        report.warnings = list(dict.fromkeys(advice.warnings(*agents)))
        if dry_run:
            report.ended_calls = voiding.count_void(changes.affecting_calls)
            transaction.set_rollback(True)
    if not dry_run:
        probes = Probe.objects.filter(slug__in=[slug for one in folder.manifests for slug in one.probes])
        report.warnings += protection_warnings(probes, actor=actor.label)
    report.warnings += [
        f"{name} is neither a manifest nor a policy, and is not applied." for name in folder.others
    ]
    return report


def _record_of(path: str, defines: set[str]) -> AppliedFolder:
    """Each checkout of a repository has another path, so it is also known by what it defines.

    A folder below one that was applied is only a part of it, and must not withdraw the rest.
    """
    records = list(AppliedFolder.objects.order_by("pk"))
    alike = (
        one
        for one in records
        if defines.intersection(one.defines) and not Path(path).is_relative_to(one.path)
    )
    record = next((one for one in records if one.path == path), None) or next(alike, AppliedFolder())
    record.path = path
    return record


def _remember(record: AppliedFolder, defines: set[str], left_behind: list[str]) -> None:
    record.defines = sorted({*defines, *left_behind})
    record.save()


def _row_named(name: str) -> Agent | Policy | None:
    kind, _, slug = name.partition(" ")
    return (Agent if kind == "agent" else Policy).objects.filter(slug=slug, is_active=True).first()


def _withdraw(name: str, rows: RowWriter) -> None:
    if isinstance(row := _row_named(name), Agent):
        rows.withdraw(row, is_active=False, probes=[])
        retire_unlisted_probes(row.slug, rows)
    elif row:
        rows.withdraw(row, is_active=False)
