"""Files that the admin or `reach export --all` wrote, and that are not one agent's manifest."""

from typing import Annotated, Any

from probes.models import Action, Probe
from probes.schema import KeyPath, OneOrMore, Schema, SchemaError, did_you_mean
from reach_platform.gateway.policy.schema import PolicyEntry
from reach_platform.home import Home
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.files.reader import Manifest, Reader, refuse_blank
from reach_platform.manifest.validation.drafts import Draft, draft_action, draft_agent, errors_under
from reach_platform.manifest.validation.policies import draft_policy
from reach_platform.manifest.validation.schema import AgentEntry, UsedProbe


class _Lists(Schema):
    agents: list[Any] = []
    probes: list[Any] = []
    policies: list[Any] = []


class _ListedAgent(AgentEntry):
    probes: Annotated[list[Any], OneOrMore] = []


def is_download(document: Document, home: Home) -> bool:
    data = document.data
    if document.path.resolve() == home.manifest.resolve() or not isinstance(data, dict):
        return False
    known = {*_Lists.model_fields, *PolicyEntry.model_fields, "name"}
    return data.keys().isdisjoint({"agent", "version"}) and not known.isdisjoint(data)


def _without_switch(raw: Any) -> tuple[Any, bool]:
    """The entry without `is_active`, and that key's value."""
    if not isinstance(raw, dict) or "is_active" not in raw:
        return raw, True
    if not isinstance(raw["is_active"], bool):
        raise SchemaError("expected true or false", "is_active")
    return {key: value for key, value in raw.items() if key != "is_active"}, raw["is_active"]


class DownloadReader(Reader):
    """Such a file says exactly what there is: no default actions are added, and things may be switched off."""

    def read_entries(self) -> Manifest:
        data, manifest = self.document.data, Manifest(self.document)
        with self.collecting():
            if "name" in data:
                self._read_lone_action(manifest, data)
            elif data.keys().isdisjoint(_Lists.model_fields):
                stem = {"id": self.document.path.stem}
                in_folder = self.document.path.resolve().parent == self.home.policies.resolve()
                self._read_policy(manifest, data | stem if in_folder else stem | data, ())
            else:
                self._read_lists(manifest, _Lists.model_validate(data))
        self.stop_on_faults()
        return manifest

    def _read_lists(self, manifest: Manifest, lists: _Lists) -> None:
        readers = {
            "probes": self._read_listed_probe,
            "agents": self._read_agent,
            "policies": self._read_policy,
        }
        for key, read in readers.items():
            for index, raw in enumerate(getattr(lists, key)):
                with self.collecting(key, index):
                    read(manifest, raw, (key, index))
            self.stop_on_faults()

    def _read_listed_probe(self, manifest: Manifest, raw: Any, place: KeyPath) -> None:
        entry, is_active = _without_switch(raw)
        self.read_probe(manifest, entry, place)
        if not is_active and (draft := manifest.probes.get(entry.get("id"))):
            draft.row.state = Probe.State.REVOKED.value

    def default_actions(self, raw: dict[str, Any], probe: Probe) -> list[Any]:
        return [] if "actions" in raw else super().default_actions(raw, probe)

    def draft_action(self, raw: Any, probe: Probe) -> Draft[Action]:
        entry, is_active = _without_switch(raw)
        draft = draft_action(entry, probe)
        draft.row.is_active = is_active
        return draft

    def _read_lone_action(self, manifest: Manifest, data: dict[str, Any]) -> None:
        entry = dict(data)
        if "probe" not in entry:
            raise SchemaError("an action on its own needs `probe`, the id of its probe")
        probe = Probe.objects.get(slug=self._known_probe(manifest, str(entry.pop("probe")), "probe"))
        refuse_blank(entry, "allow", "approvers")
        draft = self.draft_action(entry, probe)
        manifest.actions[draft.row.name], manifest.places[Action, draft.row.name] = draft, ()

    def _known_probe(self, manifest: Manifest, slug: str, *path: str | int) -> str:
        stored = Probe.objects.exclude(state=Probe.State.RETIRED).values_list("slug", flat=True)
        if slug not in (*manifest.probes, *self._beside) and slug not in stored:
            raise SchemaError(
                f"there is no probe '{slug}'.{did_you_mean(slug, [*manifest.probes, *stored])}", *path
            )
        return slug

    def _read_agent(self, manifest: Manifest, raw: Any, place: KeyPath) -> None:
        keys, is_active = _without_switch(raw)
        entry = _ListedAgent.model_validate(keys)
        probes, uses = [], {}
        for index, listed in enumerate(entry.probes):
            if isinstance(listed, dict):
                with errors_under("probes", index):
                    manifest.used[*place, "probes", index] = used = UsedProbe.model_validate(listed)
                listed, uses[used.id] = used.id, used.use
            probes.append(self._known_probe(manifest, str(listed), "probes", index))
        draft = draft_agent(entry, probes, uses)
        draft.row.is_active = is_active
        manifest.place(draft, place)
        manifest.agents.append(draft)

    def _read_policy(self, manifest: Manifest, raw: Any, place: KeyPath) -> None:
        entry, is_active = _without_switch(raw)
        draft = draft_policy(entry)
        draft.row.is_active = is_active
        manifest.place(draft, place)
        manifest.policies.append(draft)
