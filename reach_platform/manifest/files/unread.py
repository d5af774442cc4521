"""Files that look like configuration, in places where nothing reads them."""

from pathlib import Path

from reach_platform.home import DOCUMENT_SUFFIXES, Home


def _is_document(path: Path) -> bool:
    return any(suffix.lower() in DOCUMENT_SUFFIXES for suffix in path.suffixes)


def _entries(folder: Path) -> list[Path]:
    """Without what editors, git and mounted volumes hide there."""
    return sorted(path for path in folder.glob("*") if _is_document(path) or not path.name.startswith("."))


def unread_files(home: Home) -> list[str]:
    """One warning for each."""
    read = {home.manifest, *home.policy_files()}
    advice = {
        "A policy is a file directly in policies/, not hidden, whose name ends in .yaml, .yml or .json.": (
            _entries(home.policies)
        ),
        "Only Python files are read from probes/. If it is configuration, give it to `reach apply`.": [
            path for path in _entries(home.probes) if _is_document(path)
        ],
        "The project's manifest is reach.yaml. Rename it, or give it to `reach apply`.": [
            path
            for path in _entries(home.root)
            if _is_document(path) and path.name.lower().startswith("reach.")
        ],
    }
    return [
        f"{path.relative_to(home.root)} is not applied. {text}"
        for text, paths in advice.items()
        for path in paths
        if path not in read
    ]
