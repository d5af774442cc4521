"""Writing a manifest to the database in one transaction, keeping edits made in the admin."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Q

from agent_reach import exact_json
from audit.actors import Actor
from audit.signing import sign
from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.changes import Change, changing
from reach_platform.gateway.config.diff import CONFIG, SECRET, state_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.monitoring.health import protection_warnings
from reach_platform.gateway.review import voiding
from reach_platform.home import Home
from reach_platform.manifest.apply.rows import RowWriter, public
from reach_platform.manifest.apply.stamps import Stamps
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.files.downloads import DownloadReader, is_download
from reach_platform.manifest.files.policy_files import PolicyFile, read_policies
from reach_platform.manifest.files.reader import Manifest, Reader, read_manifest
from reach_platform.manifest.files.unread import unread_files
from reach_platform.manifest.models import AppliedFile
from reach_platform.manifest.validation import advice
from reach_platform.manifest.validation.drafts import Draft


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    actions: list[dict[str, str]] = field(default_factory=list)
    ended_calls: int = 0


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


def apply_if_changed(home: Home) -> Report | None:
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
    return _apply(home, manifest, policies, actor=Actor("project folder"), force=False, dry_run=False)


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
    force: bool,
    dry_run: bool,
) -> Report:
    report, digests = Report(), _digests(home, manifest, policies)
    with transaction.atomic() if dry_run else nullcontext():
        with changing(actor) as changes:
            agents = []
            if manifest:
                rows = RowWriter(changes, report.kept, force=force, owns=bool(manifest.owner))
                agents = _Writer(manifest, rows).write()
            # Or forcing a download would also put the folder's policies back over it.
            force_folder = force and bool(manifest and manifest.owner)
            _write_policies(policies, RowWriter(changes, report.kept, force=force_folder))
            for path, digest in digests.items():
                AppliedFile.objects.update_or_create(path=path, defaults={"digest": digest})
        report.changes, report.ended_calls = changes.made, changes.ended_calls
        report.actions = [line for agent in agents for line in advice.effective_settings(agent)]
        warnings = [line for agent in agents for line in advice.warnings(agent)]
        probes = list(Probe.objects.filter(slug__in=manifest.probes if manifest else ()))
        report.warnings = list(dict.fromkeys(warnings if agents else advice.configuration_warnings(probes)))
        if dry_run:
            report.ended_calls = voiding.count_void(changes.affecting_calls)
            transaction.set_rollback(True)
    return report


def _write_policy(file: PolicyFile, rows: RowWriter) -> None:
    if file.draft.row.is_active:
        file.validate()
    policy, wanted = Policy.objects.filter(slug=file.draft.row.slug).first() or Policy(), file.draft.state
    rows.save(policy, wanted, rows.merge(policy, wanted))


def _write_policies(files: list[PolicyFile], rows: RowWriter) -> None:
    for file in files:
        _write_policy(file, rows)
    gone = Policy.objects.filter(is_active=True, applied__isnull=False)
    for policy in gone.exclude(slug__in=[file.draft.row.slug for file in files]):
        if state_of(policy) == policy.applied:  # one that an admin has edited is theirs to switch off
            rows.withdraw(policy, is_active=False)


class _Writer:
    def __init__(self, manifest: Manifest, rows: RowWriter) -> None:
        self._manifest = manifest
        self._rows = rows
        self._owner = manifest.owner
        self._stamps = Stamps(manifest.actions, force=rows.force)

    def write(self) -> list[Agent]:
        manifest = self._manifest
        unowned = {*Probe.objects.filter(applied=None).values_list("slug", flat=True)}
        probes = {slug: self._write_probe(draft) for slug, draft in manifest.probes.items()}
        stored = Action.objects.prefetch_related("probe").in_bulk(manifest.actions, field_name="name")
        for name, draft in manifest.actions.items():
            probe = probes.get(draft.row.probe.slug, draft.row.probe)
            self._write_action(draft, stored.get(name) or Action(probe=probe), probe)
        self._rows.flush()
        self._stamps.save()
        agents = [self._write_agent(draft) for draft in manifest.agents]
        self._withdraw_actions(list(probes.values()), unowned)
        if self._owner:
            for probe in Probe.objects.filter(defined_by=self._owner, state=Probe.State.ACTIVE, agents=None):
                if probe.slug not in probes:
                    self._rows.withdraw(probe, state=Probe.State.RETIRED.value)
        for policy in manifest.policies:
            place = manifest.places[Policy, policy.row.slug]
            _write_policy(PolicyFile(manifest.document, policy, place), self._rows)
        return agents

    def _withdraw_actions(self, probes: list[Probe], unowned: set[str]) -> None:
        """Those that the file once listed. Where it is new to a probe, the imported ones that it lacks."""
        imported = Q(import_stamp__isnull=False)
        ours = Q(applied__isnull=False) | (imported & Q(probe__slug__in=unowned)) if self._owner else imported
        dropped = Action.objects.filter(ours, probe__in=probes, is_active=True)
        for name in sorted({*dropped.values_list("name", flat=True)} - self._manifest.actions.keys()):
            self._rows.withdraw(dropped.get(name=name), is_active=False)

    def _write_agent(self, draft: Draft[Agent]) -> Agent:
        agent = Agent.objects.filter(slug=draft.row.slug).first() or Agent()
        merged = self._rows.merge(agent, draft.state)
        secrets = agent.secrets | {
            name: v for name, v in draft.row.secrets.items() if SECRET + name not in merged.kept
        }
        if merged.state["events"] and not secrets:
            raise self._manifest.document.error(
                [
                    SchemaError(
                        "needs a `secret` to sign with",
                        *self._manifest.places[Agent, draft.row.slug],
                        "events",
                    )
                ]
            )
        kept = [key for key in merged.kept if not key.startswith(SECRET) or _differs(key, secrets, draft.row)]
        rekeyed, agent.secrets = secrets != agent.secrets, secrets
        self._rows.save(agent, draft.state, replace(merged, kept=kept), changed=rekeyed)
        return agent

    def _write_probe(self, draft: Draft[Probe]) -> Probe:
        slug, wanted = draft.row.slug, draft.state
        probe = Probe.objects.filter(slug=slug).first() or Probe()
        foreign = probe.pk and probe.defined_by != self._owner and probe.state != Probe.State.RETIRED
        if (
            foreign
            and not self._rows.force
            and public(wanted) not in (public(probe.applied or {}), public(state_of(probe)))
        ):
            owner = f"the manifest of {probe.defined_by}" if probe.defined_by else "the admin"
            message = f"'{slug}' is defined differently by {owner}. List only its id, or apply with --force."
            raise self._manifest.document.error(
                [SchemaError(message, *self._manifest.places[Probe, slug], "id")]
            )

        merged = self._rows.merge(probe, wanted, force=probe.type != draft.row.type)
        # Revoking and restoring do more than set the state, so a file does neither.
        if (
            probe.pk
            and probe.state != wanted["state"]
            and Probe.State.REVOKED in (probe.state, wanted["state"])
        ):
            state = merged.state | {"state": probe.state}
            merged = replace(merged, state=state, kept=list(dict.fromkeys([*merged.kept, "state"])))
        # A secret goes only to the target that its author named.
        moved = {CONFIG + key for key in draft.row.kind.config.target_keys} & set(merged.kept)
        secrets = probe.secrets
        for name, value in ({} if moved else draft.row.secrets).items():
            if name not in secrets or SECRET + name not in merged.kept:
                secrets[name] = value
        # One that the manifest leaves out was entered elsewhere, and is no difference.
        kept = [key for key in merged.kept if not key.startswith(SECRET) or _differs(key, secrets, draft.row)]
        owner = self._owner or probe.defined_by
        rekeyed = secrets != probe.secrets or probe.defined_by != owner
        probe.secrets, probe.defined_by = secrets, owner
        self._rows.save(probe, wanted, replace(merged, kept=kept), changed=rekeyed)
        return probe

    def _write_action(self, draft: Draft[Action], action: Action, probe: Probe) -> None:
        name = draft.row.name
        other = action.probe
        taken = other != probe and action.is_active and other.state != Probe.State.RETIRED
        movable = other.defined_by == self._owner and action.applied and other.state == Probe.State.ACTIVE
        if taken and not movable:
            message = f"the probe {other.slug} already has an action named '{name}'"
            raise self._manifest.document.error(
                [SchemaError(message, *self._manifest.places[Action, name], "name")]
            )
        merged = self._rows.merge(action, draft.state, force=other.type != probe.type)
        merged = self._stamps.follow(action, draft, merged)
        action.probe = probe
        self._rows.save(action, draft.state, merged)


def _differs(key: str, secrets: dict[str, str], wanted: Probe | Agent) -> bool:
    name = key.removeprefix(SECRET)
    return name in wanted.secrets and secrets.get(name) != wanted.secrets[name]
