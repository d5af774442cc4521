"""Importing a document again into a manifest, keeping its comments, variables and an admin's edits."""

import io
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from agent_reach import exact_json
from reach_platform.home import UserError
from reach_platform.manifest.files.document import Document, read_text
from reach_platform.manifest.files.yaml_writer import as_yaml, escaped
from reach_platform.manifest.openapi.importer import Selection, import_openapi, slash_notes
from reach_platform.manifest.openapi.merge import Entry
from reach_platform.manifest.openapi.revision import Revision, identities, revise

_ANY_ADDRESS = "http://127.0.0.1"  # where the manifest's is a variable; it is never contacted


def update_manifest(
    manifest: Path, document: Path, *, probe_id: str | None, base_url: str | None, selection: Selection
) -> Revision:
    """The selection limits only what is added. Raises UserError, having written nothing."""
    data = Document(manifest, None).data
    place = _place_of(probe_id, data, manifest)
    probe = data["probes"][place]
    address = base_url or (_ANY_ADDRESS if "${" in probe.get("base_url", "${") else probe["base_url"])
    current = probe.get("actions") or []
    imported = import_openapi(
        document, probe_id=probe["id"], base_url=address, selection=selection, also=identities(current)
    )
    offered, closed = escaped(imported.probe["actions"]), bool(probe.get("allow"))
    revision = revise(current, probe_id=probe["id"], offered=offered, routes=imported.routes, closed=closed)
    revision.skipped, revision.notes = imported.skipped, slash_notes(revision.added)
    if revision.added and closed:
        revision.notes.append("Nobody may call the added actions until you remove their `allow: []`.")
    if [*revision.actions, *revision.added] != current:
        _write(manifest, data, place, revision.actions, revision.added)
    return revision


def _place_of(probe_id: str | None, data: Any, manifest: Path) -> int:
    listed = data.get("probes") if isinstance(data, dict) else None
    probes = {
        probe.get("id"): place
        for place, probe in enumerate(listed if isinstance(listed, list) else ())
        if isinstance(probe, dict) and probe.get("type") == "http"
    }
    if probe_id in probes or (probe_id is None and len(probes) == 1):
        return probes[probe_id or next(iter(probes))]
    raise UserError(
        f"Name one of the HTTP probes of {manifest} with --id: {', '.join(map(str, probes)) or 'it has none'}."
    )


def _write(manifest: Path, data: Any, place: int, wanted: list[Any], new: list[Entry]) -> None:
    if manifest.suffix.lower() == ".json":
        data["probes"][place]["actions"] = [*filter(None, wanted), *new]
        text = exact_json.dumps(data, indent=2)
    else:
        text = _edited_yaml(manifest, data["probes"][place].get("actions") or [], place, wanted, new)
    target = manifest.resolve()
    draft = target.with_name(f".{target.name}.new")  # so that a running server never reads half a file
    draft.write_text(text, "utf-8")
    shutil.copymode(target, draft)
    draft.replace(target)


def _edited_yaml(manifest: Path, current: list[Any], place: int, wanted: list[Any], new: list[Entry]) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)

    def styled(value: Any) -> Any:
        return yaml.load(as_yaml({"value": value}, escape=False))["value"]

    tree = yaml.load(read_text(manifest))
    probe = tree["probes"][place]
    probe["actions"] = actions = probe.get("actions") or []
    for index, (was, now) in reversed(list(enumerate(zip(current, wanted, strict=True)))):
        if now is None:
            del actions[index]
        elif now != was:
            for key in was.keys() - now.keys():
                del actions[index][key]
            actions[index].update({key: styled(value) for key, value in now.items() if value != was.get(key)})
    actions.extend(styled(new))
    yaml.dump(tree, text)
    return text.getvalue()
