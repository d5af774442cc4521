"""Writing one manifest's rows, keeping edits made in the admin."""

from collections.abc import Collection
from dataclasses import replace

from django.db.models import Q

from probes.models import Action, Probe
from probes.schema import SchemaError
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.diff import CONFIG, SECRET, state_of
from reach_platform.gateway.models import Policy
from reach_platform.manifest.apply.rows import RowWriter, public
from reach_platform.manifest.apply.stamps import Stamps
from reach_platform.manifest.files.policy_files import PolicyFile
from reach_platform.manifest.files.reader import Manifest
from reach_platform.manifest.validation.drafts import Draft


def write_policy(file: PolicyFile, rows: RowWriter) -> None:
    if file.draft.row.is_active:
        file.validate()
    policy, wanted = Policy.objects.filter(slug=file.draft.row.slug).first() or Policy(), file.draft.state
    rows.save(policy, wanted, rows.merge(policy, wanted))


def write_manifests(manifests: list[tuple[Manifest, RowWriter]]) -> list[Agent]:
    """Step by step through all of them, since one's agent may list another's probe."""
    writers = [_Writer(manifest, rows) for manifest, rows in manifests]
    for writer in writers:
        writer.write_probes()
    agents = [agent for writer in writers for agent in writer.write_agents()]
    for writer in writers:
        writer.finish()
    return agents


def retire_unlisted_probes(owner: str, rows: RowWriter, *, still_defined: Collection[str] = ()) -> None:
    unlisted = Probe.objects.filter(defined_by=owner, state=Probe.State.ACTIVE, agents=None)
    for probe in unlisted.exclude(slug__in=still_defined):
        rows.withdraw(probe, state=Probe.State.RETIRED.value)


class _Writer:
    def __init__(self, manifest: Manifest, rows: RowWriter) -> None:
        self._manifest = manifest
        self._rows = rows
        self._owner = manifest.owner
        self._stamps = Stamps(manifest.actions, force=rows.force)

    def write_probes(self) -> None:
        manifest = self._manifest
        unowned = {*Probe.objects.filter(applied=None).values_list("slug", flat=True)}
        probes = {slug: self._write_probe(draft) for slug, draft in manifest.probes.items()}
        stored = Action.objects.prefetch_related("probe").in_bulk(manifest.actions, field_name="name")
        for name, draft in manifest.actions.items():
            probe = probes.get(draft.row.probe.slug, draft.row.probe)
            self._write_action(draft, stored.get(name) or Action(probe=probe), probe)
        self._rows.flush()
        self._stamps.save()
        self._withdraw_actions(list(probes.values()), unowned)

    def write_agents(self) -> list[Agent]:
        return [self._write_agent(draft) for draft in self._manifest.agents]

    def finish(self) -> None:
        manifest = self._manifest
        if self._owner:
            retire_unlisted_probes(self._owner, self._rows, still_defined=manifest.probes)
        for policy in manifest.policies:
            place = manifest.places[Policy, policy.row.slug]
            write_policy(PolicyFile(manifest.document, policy, place), self._rows)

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
