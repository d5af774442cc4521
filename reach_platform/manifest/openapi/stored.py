"""Importing a document again into the actions that the database holds."""

from collections.abc import Collection, Sequence

from probes.models import Action, Probe
from reach_platform.gateway.config.changes import Changes
from reach_platform.gateway.config.diff import State, save_state, state_of
from reach_platform.manifest.export import stamped_entry
from reach_platform.manifest.models import ImportStamp
from reach_platform.manifest.openapi.merge import Entry, merged
from reach_platform.manifest.openapi.revision import Revision, Route, revise
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors, draft_action

# The columns of an action that a document decides.
DOCUMENT_KEYS = ("title", "description", "definition", "parameters", "effect", "risk")


def remember_import(action: Action, entry: Entry) -> None:
    if digests := entry.get("imported"):
        ImportStamp.objects.update_or_create(action=action, defaults={"digests": digests, "is_gone": False})


def followed_state(action: Action, draft: Draft[Action]) -> State:
    """The stored action, after taking from a newly imported entry whatever no person has edited here."""
    try:
        entry = merged(stamped_entry(action), stamped_entry(draft.row) | {"imported": draft.imported})
        return _document_state(entry, draft.row.probe)
    except SchemaErrors:
        return {}


def _document_state(entry: Entry, probe: Probe) -> State:
    state = draft_action(entry, probe).state
    return {key: state[key] for key in DOCUMENT_KEYS}


def stored_actions(probe: Probe) -> list[Action]:
    return list(probe.actions.select_related("import_stamp"))


def _is_gone(action: Action) -> bool:
    return not action.is_active and hasattr(action, "import_stamp") and action.import_stamp.is_gone


def plan(probe: Probe, offered: Sequence[Entry], routes: Collection[Route]) -> Revision:
    """Changes nothing. Its `actions` are in the order of `stored_actions`."""
    actions = stored_actions(probe)
    current = [stamped_entry(action) for action in actions]
    closed = bool(state_of(probe)["allow"])
    revision = revise(current, probe_id=probe.slug, offered=offered, routes=routes, closed=closed)
    for place, (action, entry) in enumerate(zip(actions, revision.actions, strict=True)):
        if entry is None and not action.is_active:
            revision.removed.remove(action.name)
        elif entry is current[place]:
            revision.actions[place] = {}
        elif action.name in revision.changed and not _fits(entry, probe, revision):
            del revision.changed[action.name]
            revision.actions[place] = {}
        elif entry and _is_gone(action):
            revision.changed.setdefault(action.name, []).append("is_active: false → true")
    taken = set(Action.objects.values_list("name", flat=True)) & {one["name"] for one in revision.added}
    revision.skipped += [f"{name}: another probe has an action of this name" for name in sorted(taken)]
    revision.added = [
        one for one in revision.added if one["name"] not in taken and _fits(one, probe, revision)
    ]
    return revision


def _fits(entry: Entry, probe: Probe, revision: Revision) -> bool:
    try:
        draft_action(entry, probe)
    except SchemaErrors as error:
        fault = error.faults[0]
        revision.skipped.append(f"{entry['name']}: {'.'.join(map(str, fault.path))}: {fault.message}")
        return False
    return True


def take_changes(
    probe: Probe, offered: Sequence[Entry], routes: Collection[Route], changes: Changes
) -> Revision:
    """Changes and switches off the probe's actions. Adding the new ones is left to the caller."""
    revision = plan(probe, offered, routes)
    for action, entry in zip(stored_actions(probe), revision.actions, strict=True):
        if action.name in revision.removed:
            changes.watch(action)
            save_state(action, state_of(action) | {"is_active": False})
            ImportStamp.objects.filter(action=action).update(is_gone=True)
        elif action.name in revision.changed:
            changes.watch(action)
            back = {"is_active": action.is_active or _is_gone(action)}
            save_state(action, state_of(action) | _document_state(entry, probe) | back)
        if entry:
            remember_import(action, entry)
    return revision


def add_action(entry: Entry, probe: Probe, changes: Changes) -> None:
    """Raises SchemaErrors."""
    draft = draft_action(entry, probe)
    changes.watch(draft.row)
    save_state(draft.row, draft.state)
    remember_import(draft.row, entry)
