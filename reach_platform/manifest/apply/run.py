"""Applying one file together with the project's policies, in one transaction."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.db import transaction

from agent_reach import exact_json
from audit.actors import Actor
from audit.signing import sign
from probes.models import Probe
from reach_platform.gateway.config.change import Change
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import differences, state_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.monitoring.health import protection_warnings
from reach_platform.gateway.review import voiding
from reach_platform.home import Home, Stamps
from reach_platform.manifest.apply.rows import RowWriter
from reach_platform.manifest.apply.writer import write_manifests, write_policy
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.files.downloads import DownloadReader, is_download
from reach_platform.manifest.files.policy_files import PolicyFile, read_policies
from reach_platform.manifest.files.reader import Manifest, Reader, read_manifest
from reach_platform.manifest.files.unread import unread_files
from reach_platform.manifest.models import AppliedFile, AppliedFolder
from reach_platform.manifest.validation import advice


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    actions: list[dict[str, str]] = field(default_factory=list)
    ended_calls: int = 0
    left_behind: list[str] = field(default_factory=list)  # what deleted files defined, and is not withdrawn


def apply_file(home: Home, path: Path, *, actor: Actor, force: bool = False, dry_run: bool = False) -> Report:
    """With the project's policies. Raises ManifestError, having changed nothing."""
    document = Document(path, home.variables())
    manifest = (DownloadReader if is_download(document, home) else Reader)(document, home).read()
    report = _apply(home, manifest, read_policies(home), actor=actor, force=force, dry_run=dry_run)
    if manifest and not dry_run:
        report.warnings += protection_warnings(
            Probe.objects.filter(slug__in=manifest.probes), actor=actor.label
        )
    report.warnings += unread_files(home)
    return report


class _SavedSince(Exception):
    """What was read is out of date, and another process may already have applied the newer files."""


def apply_if_changed(home: Home) -> Report | None:
    while True:
        with suppress(_SavedSince):
            return _apply_if_changed(home, home.stamps())


def _apply_if_changed(home: Home, read_at: Stamps) -> Report | None:
    manifest, policies = (
        read_manifest(home.manifest, home) if home.manifest.exists() else None,
        read_policies(home),
    )
    stored = dict(AppliedFile.objects.values_list("path", "digest"))
    digests = _digests(home, manifest, policies)
    changed = {path for path, digest in digests.items() if stored.get(path, _digest([])) != digest}
    if not changed:
        return None
    manifest = manifest if changed - {str(home.policies)} else None
    return _apply(home, manifest, policies, actor=Actor("project folder"), read_at=read_at)


def _digest(drafts: list[Any]) -> str:
    return sign("manifest", exact_json.canonical([draft.state for draft in drafts]))


def _digests(home: Home, manifest: Manifest | None, policies: list[PolicyFile]) -> dict[str, str]:
    digests = {str(home.policies): _digest([policy.draft for policy in policies])}
    if manifest and manifest.owner:
        drafts = [*manifest.agents, *manifest.probes.values(), *manifest.actions.values()]
        digests[str(manifest.document.path.resolve())] = _digest(drafts)
    return digests


def _apply(
    home: Home,
    manifest: Manifest | None,
    policies: list[PolicyFile],
    *,
    actor: Actor,
    force: bool = False,
    dry_run: bool = False,
    read_at: Stamps | None = None,
) -> Report:
    report, digests = Report(), _digests(home, manifest, policies)
    with transaction.atomic() if dry_run else nullcontext():
        with changing(actor) as changes:
            if read_at is not None and read_at != home.stamps():
                raise _SavedSince
            agents = []
            if manifest:
                rows = RowWriter(changes, report.kept, force=force, owns=bool(manifest.owner))
                agents = write_manifests([(manifest, rows)])
            # Or forcing a download would also put the folder's policies back over it.
            force_folder = force and bool(manifest and manifest.owner)
            _write_policies(home, policies, RowWriter(changes, report.kept, force=force_folder))
            for path, digest in digests.items():
                AppliedFile.objects.update_or_create(path=path, defaults={"digest": digest})
        report.changes, report.ended_calls = changes.made, changes.ended_calls
        lines = (line for agent in agents for line in advice.effective_settings(agent))
        report.actions = list({line["Action"]: line for line in lines}.values())  # agents may share an action
        probes = list(Probe.objects.filter(slug__in=manifest.probes if manifest else ()))
        warnings = advice.warnings(*agents) if agents else advice.configuration_warnings(probes)
        report.warnings = list(dict.fromkeys(warnings))
        if dry_run:
            report.ended_calls = voiding.count_void(changes.affecting_calls)
            transaction.set_rollback(True)
    return report


def _write_policies(home: Home, files: list[PolicyFile], rows: RowWriter) -> None:
    for file in files:
        write_policy(file, rows)
    elsewhere = {name for one in AppliedFolder.objects.exclude(path=str(home.root)) for name in one.defines}
    gone = Policy.objects.filter(is_active=True, applied__isnull=False)
    for policy in gone.exclude(slug__in=[file.draft.row.slug for file in files]):
        # One that an admin has edited is theirs to switch off.
        if f"policy {policy}" not in elsewhere and not differences(
            policy.applied | {"owners": policy.applied.get("owners", [])}, state_of(policy)
        ):
            rows.withdraw(policy, is_active=False)
