"""Reading every manifest and policy below a folder. Nothing is written."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reach_platform.home import DOCUMENT_SUFFIXES, Home
from reach_platform.manifest.files.document import Document, ManifestError, shown_path
from reach_platform.manifest.files.downloads import DownloadReader
from reach_platform.manifest.files.policy_files import PolicyFile, read_policy
from reach_platform.manifest.files.reader import Manifest, Reader

_POLICY_KEYS = {"rules", "trusted_networks", "sensitive_windows", "suspend_after", "suspend_for"}
_MOST_FILES = 5000


@dataclass
class Folder:
    manifests: list[Manifest] = field(default_factory=list)
    policies: list[PolicyFile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    @property
    def defines(self) -> set[str]:
        agents = {f"agent {manifest.owner}" for manifest in self.manifests if manifest.owner}
        return agents | {f"policy {file.draft.row.slug}" for file in self.policies}


def _files_below(root: Path) -> list[Path]:
    """Without hidden ones, such as those of git, or a mounted volume's second copy."""
    found: list[Path] = []
    for folder, folders, names in os.walk(root, onerror=_refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
        if len(found) > _MOST_FILES:
            raise ManifestError(
                f"{shown_path(root)} holds over {_MOST_FILES:,} files. Name a folder below it."
            )
    return sorted(found)


def _refuse(error: OSError) -> None:
    """A folder that cannot be read would look like one whose files were deleted."""
    raise error


def _defined_probes(data: dict[str, Any]) -> set[str]:
    entries = data["probes"] if isinstance(data.get("probes"), list) else []
    return {str(one.get("id")) for one in entries if isinstance(one, dict) and one.keys() - {"id", "use"}}


def read_folder(root: Path, home: Home) -> Folder:
    """Raises ManifestError, with the faults of every file."""
    folder, faults, manifests = Folder(), [], {}
    for path in _files_below(root):
        try:
            data = Document(path, None).data if path.suffix.lower() in DOCUMENT_SUFFIXES else None
            keys = data.keys() if isinstance(data, dict) else set()
            if keys & {"agent", "agents", "probes", "policies"}:
                manifests[path] = Document(path, home.variables())
            elif keys & _POLICY_KEYS or (keys and path.parent.name == "policies"):
                folder.policies.append(read_policy(path, home))
            else:
                folder.others.append(shown_path(path))
        except ManifestError as error:
            faults.append(str(error))
    defined, readers = {path: _defined_probes(one.data) for path, one in manifests.items()}, []
    for path, document in manifests.items():
        beside = {slug for other, slugs in defined.items() if other != path for slug in slugs}
        reader = (Reader if document.data.keys() & {"agent", "version"} else DownloadReader)(
            document, home, beside
        )
        try:
            folder.manifests.append(reader.read_entries())
            readers.append(reader)
        except ManifestError as error:
            faults.append(str(error))
    faults += _defined_twice(folder)
    for reader, manifest in () if faults else zip(readers, folder.manifests, strict=True):
        try:
            reader.validate_links(manifest, folder.manifests)
        except ManifestError as error:
            faults.append(str(error))
    if faults:
        raise ManifestError("\n".join([*faults, "Nothing was changed."]))
    return folder


def _defined_twice(folder: Folder) -> list[str]:
    named = [(("policy", file.draft.row.slug), file.document.name) for file in folder.policies]
    named += [
        ((model.__name__.lower(), name), one.document.name)
        for one in folder.manifests
        for model, name in one.places
    ]
    first, faults = dict[tuple[str, str], str](), dict[tuple[str, str], str]()
    for (kind, name), file in named:
        if (earlier := first.setdefault((kind, name), file)) != file:
            faults.setdefault(
                (earlier, file), f"{earlier} and {file} both define the {kind} '{name}'. Keep one."
            )
    return list(faults.values())
