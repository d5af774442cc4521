"""Validating a whole manifest file. Nothing is written, and no target is contacted."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probes.models import Action, Probe
from probes.schema import KeyPath, SchemaError, did_you_mean
from reach_platform.accounts.models import Agent
from reach_platform.gateway.models import Policy
from reach_platform.home import Home
from reach_platform.manifest.files.document import MOST_FAULTS, Document
from reach_platform.manifest.files.python_probes import file_declaring, merge_with_declaration
from reach_platform.manifest.validation.drafts import (
    Draft,
    SchemaErrors,
    draft_action,
    draft_agent,
    draft_probe,
    errors_under,
    validate_notifier,
)
from reach_platform.manifest.validation.references import validate_references
from reach_platform.manifest.validation.schema import ManifestEntry, UsedProbe, secret_variable


@dataclass
class Manifest:
    document: Document
    # The agent whose manifest it is, and which then owns its rows. A download owns nothing.
    owner: str = ""
    agents: list[Draft[Agent]] = field(default_factory=list)
    policies: list[Draft[Policy]] = field(default_factory=list)
    probes: dict[str, Draft[Probe]] = field(default_factory=dict)
    actions: dict[str, Draft[Action]] = field(default_factory=dict)
    used: dict[KeyPath, UsedProbe] = field(default_factory=dict)
    # Where each entry stands in the file.
    places: dict[tuple[type, str], KeyPath] = field(default_factory=dict)

    def place(self, draft: Draft[Agent] | Draft[Policy], place: KeyPath) -> None:
        if self.places.setdefault((type(draft.row), draft.row.slug), place) != place:
            raise SchemaError(f"'{draft.row.slug}' is already listed", "id")


def read_manifest(path: Path, home: Home) -> Manifest:
    """Raises ManifestError, listing the faults found."""
    return Reader(Document(path, home.variables()), home).read()


class Reader:
    def __init__(self, document: Document, home: Home, beside: Collection[str] = ()) -> None:
        """`beside` are the probes of the other files that are applied together with this one."""
        self._beside = beside
        self._uses: dict[str, list[str]] = {}
        self.document = document
        self.home = home
        self._variables = home.variables()
        self._faults: list[SchemaError] = []
        self._listed: list[str] = []

    @contextmanager
    def collecting(self, *path: str | int) -> Iterator[None]:
        try:
            with errors_under(*path):
                yield
        except SchemaErrors as error:
            self._faults += error.faults
        if len(self._faults) >= MOST_FAULTS:
            self.stop_on_faults()

    def stop_on_faults(self) -> None:
        if self._faults:
            raise self.document.error(self._faults)

    def read(self) -> Manifest:
        manifest = self.read_entries()
        self.validate_links(manifest, [manifest])
        return manifest

    def read_entries(self) -> Manifest:
        with self.collecting():
            entry = ManifestEntry.model_validate(self.document.data)
        self.stop_on_faults()
        manifest = Manifest(self.document, entry.agent.id)
        for index, raw in enumerate(entry.probes):
            with self.collecting("probes", index):
                self.read_probe(manifest, raw, ("probes", index))
        manifest.agents.append(draft_agent(entry.agent, self._listed, self._uses))
        manifest.place(manifest.agents[0], ("agent",))
        self.stop_on_faults()
        return manifest

    def validate_links(self, manifest: Manifest, together: list[Manifest]) -> None:
        """Once everything is read, so that an entry may name one further down, or in another file."""
        probes = {slug: draft.row for one in together for slug, draft in one.probes.items()}
        drafted = {name: draft.row for one in together for name, draft in one.actions.items()}
        for place, used in manifest.used.items():
            with self.collecting(*place):
                _validate_use(used, probes, drafted)
        for action in (draft.row for draft in manifest.actions.values() if draft.row.is_active):
            with self.collecting(*manifest.places[Action, action.name]):
                validate_references(action, drafted)
                validate_notifier(action, probes)
        for slug, draft in manifest.probes.items():
            with self.collecting(*manifest.places[Probe, slug]):
                validate_notifier(draft.row, probes)
        self.stop_on_faults()

    def default_actions(self, raw: dict[str, Any], probe: Probe) -> list[Any]:
        return list(probe.kind.default_actions())

    def draft_action(self, raw: Any, probe: Probe) -> Draft[Action]:
        return draft_action(raw, probe)

    def read_probe(self, manifest: Manifest, raw: Any, place: KeyPath) -> None:
        raw = {"id": raw} if isinstance(raw, str) else raw
        if not isinstance(raw, dict):
            raise SchemaError("expected a probe's keys, or the id of a probe that another manifest defines")
        slug = str(raw.get("id", ""))
        if "use" in raw:
            manifest.used[place] = used = UsedProbe.model_validate(raw)
            self._list(self._defined_elsewhere(slug))
            self._uses[slug] = used.use
            return
        elsewhere = Probe.objects.exclude(state=Probe.State.RETIRED).exclude(defined_by=manifest.owner)
        refers = set(raw) == {"id"} and (slug in self._beside or elsewhere.filter(slug=slug).exists())
        if not refers and (path := file_declaring(self.home.probes, slug)):
            raw = merge_with_declaration(raw, path, self._secret_for(slug))
        elif set(raw) == {"id"}:
            self._list(self._defined_elsewhere(slug))
            return
        elif raw.get("type") == "custom":
            raise SchemaError(f'no file in probes/ has @app.probe(id="{slug}")', "id")
        refuse_blank(raw, *(key for key in raw if key.startswith("allowed_")))
        draft = draft_probe(raw)
        probe = draft.row
        self._list(probe.slug)
        self._take_secret_from_environment(probe)
        manifest.probes[probe.slug], manifest.places[Probe, probe.slug] = draft, place
        declared = raw.get("actions") or []
        entries = declared or self.default_actions(raw, probe)
        if declared and (implied := probe.kind.implied_actions()):
            covered = [
                entry.get("operation")
                for raw in declared
                if isinstance(entry := _with_default(raw, probe), dict)
            ]
            entries = [
                *declared,
                *(entry for entry in implied if entry["operation"] not in covered),
            ]
        for index, raw_action in enumerate(entries):
            action_place = (*place, "actions", index) if index < len(declared) else place
            with self.collecting(*action_place):
                refuse_blank(raw_action, "allow", "approvers")
                action = self.draft_action(_with_default(raw_action, probe), probe)
                name = action.row.name
                if name in manifest.actions:
                    raise SchemaError(f"another action is already named '{name}'", "name")
                manifest.actions[name], manifest.places[Action, name] = action, action_place

    def _list(self, slug: str) -> None:
        if slug in self._listed:
            raise SchemaError(f"the probe '{slug}' is already listed", "id")
        self._listed.append(slug)

    def _defined_elsewhere(self, slug: str) -> str:
        known = [
            *self._beside,
            *Probe.objects.exclude(state=Probe.State.RETIRED).values_list("slug", flat=True),
        ]
        if slug not in known:
            hint = (
                did_you_mean(slug, known) or " Give it a `type`, or apply the manifest that defines it first."
            )
            raise SchemaError(f"no probe '{slug}' is defined.{hint}")
        return slug

    def _secret_for(self, slug: str) -> str:
        name = secret_variable(slug)
        # A probe named `key` must not be handed the platform's own REACH_SECRET_KEY.
        return self._variables.get(name, "") if name != "REACH_SECRET_KEY" else ""

    def _take_secret_from_environment(self, probe: Probe) -> None:
        if value := self._secret_for(probe.slug):
            probe.secrets = dict.fromkeys(probe.kind.config.secret_names()[:1], value) | probe.secrets


def _validate_use(used: UsedProbe, probes: dict[str, Probe], drafted: dict[str, Action]) -> None:
    stored = (
        [] if used.id in probes else Action.objects.filter(probe__slug=used.id).values_list("name", flat=True)
    )
    known = [*stored, *(name for name, action in drafted.items() if action.probe.slug == used.id)]
    for index, name in enumerate(used.use):
        if name not in known:
            raise SchemaError(f"{used.id} has no action '{name}'.{did_you_mean(name, known)}", "use", index)


def refuse_blank(raw: Any, *keys: str) -> None:
    """A list whose last item was commented out reads as no list, which would allow more instead of less."""
    for key in keys:
        if isinstance(raw, dict) and raw.get(key, ...) is None:
            raise SchemaError("has no value. List what is allowed, write [] for none, or remove the key", key)


def _with_default(raw: Any, probe: Probe) -> Any:
    """A default action may be named alone, with or without the probe's id, or be given settings."""
    entry = {"name": raw} if isinstance(raw, str) else raw
    if not isinstance(entry, dict) or entry.keys() & {"sql", "path"}:
        return entry
    try:
        offered = {default["name"]: default for default in probe.kind.describe() if "name" in default}
    except SchemaError:
        return entry
    for name in (
        entry.get("name"),
        f"{probe.slug}_{entry.get('name')}",
        f"{probe.slug}_{entry.get('operation')}",
    ):
        if isinstance(name, str) and name in offered:
            return offered[name] | entry | ({} if "operation" in entry else {"name": name})
    if isinstance(raw, str):
        short = [name.removeprefix(f"{probe.slug}_") for name in offered]
        raise SchemaError(f"this probe's default actions are: {', '.join(short)}.{did_you_mean(raw, short)}")
    return entry
