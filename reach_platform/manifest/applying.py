"""Writing a manifest to the database in one transaction, keeping edits made in the admin."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.db import transaction

from agent_reach import exact_json
from audit.actors import Actor
from audit.signing import sign
from audit.story import shown
from probes.models import Action, Probe
from probes.shapes import ShapeError
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config_state import (
    CONFIG,
    SECRET,
    State,
    label_of,
    printable,
    save_state,
    state_of,
)
from reach_platform.gateway.configuration import Change, Changes, changing
from reach_platform.home import Home
from reach_platform.manifest import advice
from reach_platform.manifest.drafts import Draft
from reach_platform.manifest.merge import Merged, merge
from reach_platform.manifest.models import AppliedFile
from reach_platform.manifest.reading import Manifest, read_manifest


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    actions: list[dict[str, str]] = field(default_factory=list)


def apply_file(home: Home, path: Path, *, actor: Actor, force: bool = False, dry_run: bool = False) -> Report:
    """Raises ManifestError, having changed nothing."""
    return _apply(read_manifest(path, home), actor=actor, force=force, dry_run=dry_run)


def apply_if_changed(home: Home) -> Report | None:
    if not home.manifest.exists():
        return None
    manifest = read_manifest(home.manifest, home)
    if AppliedFile.objects.filter(path=home.manifest, digest=_digest(manifest)).exists():
        return None
    return _apply(manifest, actor=Actor(f"manifest:{home.manifest.name}"), force=False, dry_run=False)


def _digest(manifest: Manifest) -> str:
    drafts: list[Any] = [manifest.agent, *manifest.probes.values(), *manifest.actions.values()]
    return sign("manifest", exact_json.canonical([draft.state for draft in drafts]))


def _apply(manifest: Manifest, *, actor: Actor, force: bool, dry_run: bool) -> Report:
    report = Report()
    with transaction.atomic():
        with changing(actor) as changes:
            agent = _Writer(manifest, changes, report, force=force).write()
            path = manifest.document.path.resolve()
            AppliedFile.objects.update_or_create(path=str(path), defaults={"digest": _digest(manifest)})
            report.actions, report.warnings = advice.effective_settings(agent), advice.warnings(agent)
        report.changes = changes.made
        transaction.set_rollback(dry_run)
    return report


class _Writer:
    def __init__(self, manifest: Manifest, changes: Changes, report: Report, *, force: bool) -> None:
        self._manifest = manifest
        self._changes = changes
        self._report = report
        self._force = force
        self._owner = manifest.agent.row.slug

    def write(self) -> Agent:
        probes = {slug: self._write_probe(draft) for slug, draft in self._manifest.probes.items()}
        for draft in self._manifest.actions.values():
            self._write_action(draft, probes[draft.row.probe.slug])
        agent = Agent.objects.filter(slug=self._owner).first() or Agent()
        wanted = self._manifest.agent.state
        self._save(agent, wanted, self._merge(agent, wanted))

        dropped = Action.objects.filter(probe__in=probes.values(), applied__isnull=False, is_active=True)
        for action in dropped:
            if action.name not in self._manifest.actions:
                self._withdraw(action, is_active=False)
        for probe in Probe.objects.filter(defined_by=self._owner, state=Probe.State.ACTIVE, agents=None):
            if probe.slug not in probes:
                self._withdraw(probe, state=Probe.State.RETIRED.value)
        return agent

    def _write_probe(self, draft: Draft[Probe]) -> Probe:
        slug, wanted = draft.row.slug, draft.state
        probe = Probe.objects.filter(slug=slug).first() or Probe()
        foreign = probe.pk and probe.defined_by != self._owner and probe.state != Probe.State.RETIRED
        if foreign and not self._force and _public(probe.applied or {}) != _public(wanted):
            owner = f"the manifest of {probe.defined_by}" if probe.defined_by else "the admin"
            message = f"'{slug}' is defined differently by {owner}. List only its id, or apply with --force."
            raise self._manifest.document.error(
                [ShapeError(message, *self._manifest.places[Probe, slug], "id")]
            )

        merged = self._merge(probe, wanted, force=probe.type != draft.row.type)
        if probe.state == Probe.State.REVOKED:
            merged = Merged(
                merged.state | {"state": probe.state}, list(dict.fromkeys([*merged.kept, "state"]))
            )
        # A secret goes only to the target that its author named.
        moved = {CONFIG + key for key in draft.row.kind.config.target_keys} & set(merged.kept)
        secrets = probe.secrets
        for name, value in ({} if moved else draft.row.secrets).items():
            if name not in secrets or SECRET + name not in merged.kept:
                secrets[name] = value
        # One that the manifest leaves out was entered elsewhere, and is no difference.
        kept = [key for key in merged.kept if not key.startswith(SECRET) or _differs(key, secrets, draft.row)]
        rekeyed = secrets != probe.secrets or probe.defined_by != self._owner
        probe.secrets, probe.defined_by = secrets, self._owner
        self._save(probe, wanted, Merged(merged.state, kept), changed=rekeyed)
        return probe

    def _write_action(self, draft: Draft[Action], probe: Probe) -> None:
        name = draft.row.name
        action = Action.objects.filter(name=name).select_related("probe").first() or Action(probe=probe)
        other = action.probe
        taken = other != probe and action.is_active and other.state != Probe.State.RETIRED
        movable = other.defined_by == self._owner and action.applied and other.state == Probe.State.ACTIVE
        if taken and not movable:
            message = f"the probe {other.slug} already has an action named '{name}'"
            raise self._manifest.document.error(
                [ShapeError(message, *self._manifest.places[Action, name], "name")]
            )
        merged = self._merge(action, draft.state, force=other.type != probe.type)
        action.probe = probe
        self._save(action, draft.state, merged)

    def _merge(self, row: Agent | Probe | Action, wanted: State, *, force: bool = False) -> Merged:
        stored = state_of(row) if row.pk else {}
        return merge(
            applied=row.applied or {}, wanted=wanted, stored=stored, force=force or self._force or not row.pk
        )

    def _save(
        self, row: Agent | Probe | Action, wanted: State, merged: Merged, *, changed: bool = False
    ) -> None:
        if (
            changed
            or not row.pk
            or _public(merged.state) != _public(state_of(type(row).objects.get(pk=row.pk)))
        ):
            self._changes.watch(row)
            row.applied = wanted
            save_state(row, merged.state)
        elif row.applied != wanted:
            type(row).objects.filter(pk=row.pk).update(applied=wanted)
        for key in merged.kept:
            stored, said = (shown(printable(key, state.get(key))) for state in (merged.state, wanted))
            name = f"{row._meta.model_name} {getattr(row, 'slug', row)}"
            self._report.kept.append(f"{name}: {label_of(key)} stays {stored}; the manifest says {said}")

    def _withdraw(self, row: Probe | Action, **values: Any) -> None:
        self._changes.watch(row)
        row.applied = (row.applied or {}) | values  # so that listing it again brings it back
        save_state(row, state_of(row) | values)


def _public(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith(SECRET) and value is not None}


def _differs(key: str, secrets: dict[str, str], wanted: Probe) -> bool:
    name = key.removeprefix(SECRET)
    return name in wanted.secrets and secrets.get(name) != wanted.secrets[name]
