"""Applying actions that came from an OpenAPI document, whose `imported` key says when that has changed."""

from dataclasses import replace

from probes.models import Action
from reach_platform.manifest.apply.merge import Merged
from reach_platform.manifest.models import ImportStamp
from reach_platform.manifest.openapi.stored import DOCUMENT_KEYS, followed_state
from reach_platform.manifest.validation.drafts import Draft


class Stamps:
    def __init__(self, drafts: dict[str, Draft[Action]], *, force: bool) -> None:
        self._wanted = {name: draft.imported for name, draft in drafts.items() if draft.imported}
        self._force = force
        stored = ImportStamp.objects.select_related("action") if self._wanted else ()
        self._stored = {stamp.action.name: stamp for stamp in stored}

    def _is_new(self, action: Action) -> bool:
        if stamp := self._stored.get(action.name):
            return self._wanted[action.name] not in (stamp.digests, stamp.digests_in_file)
        return action.applied is None

    def follow(self, action: Action, draft: Draft[Action], merged: Merged) -> Merged:
        """Of a key that would be kept whole, such as `parameters`, keep only the parts that a person edited."""
        keys = [key for key in merged.kept if key in DOCUMENT_KEYS]
        if not (keys and draft.imported and self._is_new(action)):
            return merged
        state = merged.state | {key: v for key, v in followed_state(action, draft).items() if key in keys}
        return replace(
            merged, state=state, kept=[key for key in merged.kept if state[key] != draft.state[key]]
        )

    def save(self) -> None:
        """Once the actions are saved."""
        ids, new = dict(Action.objects.values_list("name", "pk")), []
        for name, digests in self._wanted.items():
            if (stamp := self._stored.get(name)) is None:
                new.append(ImportStamp(action_id=ids[name], digests=digests, digests_in_file=digests))
            elif digests != stamp.digests_in_file or (self._force and digests != stamp.digests):
                stamp.digests = stamp.digests_in_file = digests
                stamp.save()
        ImportStamp.objects.bulk_create(new, batch_size=500)
