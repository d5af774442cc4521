"""Validating a whole manifest file. Nothing is written, and no target is contacted."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probes.models import Action, Probe
from probes.shapes import KeyPath, ShapeError, near_miss
from reach_platform.accounts.models import Agent
from reach_platform.home import Home
from reach_platform.manifest.document import Document
from reach_platform.manifest.drafts import (
    Draft,
    Faults,
    draft_action,
    draft_agent,
    draft_probe,
    under,
    validate_snapshot,
)
from reach_platform.manifest.schema import ManifestEntry


@dataclass
class Manifest:
    document: Document
    agent: Draft[Agent]
    probes: dict[str, Draft[Probe]] = field(default_factory=dict)
    actions: dict[str, Draft[Action]] = field(default_factory=dict)
    # Where each probe and action stands in the file.
    places: dict[tuple[type, str], KeyPath] = field(default_factory=dict)


def secret_variable(probe_id: str) -> str:
    return "REACH_SECRET_" + re.sub(r"\W", "_", probe_id).upper()


def read_manifest(path: Path, home: Home) -> Manifest:
    """Raises ManifestError, listing every fault found."""
    variables = home.variables()
    return _Reader(Document(path, variables), variables).read()


class _Reader:
    def __init__(self, document: Document, variables: Mapping[str, str]) -> None:
        self._document = document
        self._variables = variables
        self._faults: list[ShapeError] = []
        self._listed: list[str] = []

    @contextmanager
    def _collecting(self, *path: str | int) -> Iterator[None]:
        try:
            with under(*path):
                yield
        except Faults as error:
            self._faults += error.faults

    def _stop_on_faults(self) -> None:
        if self._faults:
            raise self._document.error(self._faults)

    def read(self) -> Manifest:
        with self._collecting():
            entry = ManifestEntry.model_validate(self._document.data)
        self._stop_on_faults()
        manifest = Manifest(self._document, draft_agent(entry.agent, self._listed))
        for index, raw in enumerate(entry.probes):
            with self._collecting("probes", index):
                self._read_probe(manifest, raw, ("probes", index))
        self._stop_on_faults()
        drafted = {name: draft.row for name, draft in manifest.actions.items()}
        for name, action in drafted.items():
            with self._collecting(*manifest.places[Action, name]):
                validate_snapshot(action, drafted)
        self._stop_on_faults()
        return manifest

    def _read_probe(self, manifest: Manifest, raw: Any, place: KeyPath) -> None:
        if isinstance(raw, str) or (isinstance(raw, dict) and set(raw) == {"id"}):
            self._list(self._defined_elsewhere(raw if isinstance(raw, str) else str(raw["id"])))
            return
        if not isinstance(raw, dict):
            raise ShapeError("expected a probe's keys, or the id of a probe that another manifest defines")
        draft = draft_probe(raw)
        probe = draft.row
        self._list(probe.slug)
        self._take_secret_from_environment(probe)
        manifest.probes[probe.slug], manifest.places[Probe, probe.slug] = draft, place
        declared = raw.get("actions")
        for index, raw_action in enumerate(declared or probe.kind.describe()):
            action_place = (*place, "actions", index) if declared else place
            with self._collecting(*action_place):
                action = draft_action(raw_action, probe)
                name = action.row.name
                if name in manifest.actions:
                    raise ShapeError(f"another action is already named '{name}'", "name")
                manifest.actions[name], manifest.places[Action, name] = action, action_place

    def _list(self, slug: str) -> None:
        if slug in self._listed:
            raise ShapeError(f"the probe '{slug}' is already listed", "id")
        self._listed.append(slug)

    def _defined_elsewhere(self, slug: str) -> str:
        known = list(Probe.objects.exclude(state=Probe.State.RETIRED).values_list("slug", flat=True))
        if slug not in known:
            hint = near_miss(slug, known) or " Give it a `type`, or apply the manifest that defines it first."
            raise ShapeError(f"no probe '{slug}' is defined.{hint}")
        return slug

    def _take_secret_from_environment(self, probe: Probe) -> None:
        name = secret_variable(probe.slug)
        # A probe named `key` must not be handed the platform's own REACH_SECRET_KEY.
        value = self._variables.get(name) if name != "REACH_SECRET_KEY" else None
        if value and (missing := probe.missing_secrets()):
            probe.secrets |= {missing[0]: value}
