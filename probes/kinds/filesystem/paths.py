"""Keeping a path inside its root, also when links change between the check and the use."""

import contextlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from probes.kinds.base import invalid, out_of_bounds
from probes.project import located, refuse_own_files

_LONGEST, _LONGEST_NAME = 1024, 255
_SAMPLE = 50
_PLAIN_MARKS = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\u200e\u200f\ufeff"
)


def resolve_in_root(root: str, typed: str) -> tuple[Path, Path]:
    """The real root, and the real place below it that `typed` leads to."""
    base = located(root)
    overlong = any(len(part) > _LONGEST_NAME for part in typed.encode(errors="replace").split(b"/"))
    if overlong or len(typed) > _LONGEST or re.search(r"[\x00-\x1f\x7f]", typed):
        raise out_of_bounds("That is not a usable path.")
    path = Path(typed.replace("\\", "/"))
    real = located(base / path) if str(path) != "/" else base
    if ".." in path.parts or not real.is_relative_to(base):
        raise out_of_bounds("That path leads outside the probe's root. Give a path relative to it.")
    inner = refuse_own_files(real).relative_to(base)
    if any(part.startswith(".") for part in inner.parts):
        raise out_of_bounds("Hidden files and folders are out of bounds.")
    stored = _as_stored(base, inner)
    return (base, inner) if stored is None else resolve_in_root(root, str(stored))


def _as_typed(name: str) -> str:
    """Keyboards give composed letters and plain spaces; macOS stores other forms."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name))


def _look(name: str) -> str:
    return _as_typed(unicodedata.normalize("NFKC", name)).translate(_PLAIN_MARKS).casefold().strip()


def _as_stored(base: Path, inner: Path) -> Path | None:
    """`inner` with its first missing name spelt as it is stored, if a stored name is typed that way.

    A name that only looks like a stored one is refused: a write would make a twin, or replace the wrong file.
    """
    places = [*reversed(inner.parents), inner]
    missing = next((place for place in places if not os.path.lexists(base / place)), None)
    if missing is None or not missing.name:
        return None
    look = _look(missing.name)
    try:
        with folder_at(base, missing.parent) as folder:
            names = os.listdir(folder)  # noqa: PTH208 (a descriptor)
    except OSError:
        return None  # using the path reports it
    alike = sorted(
        name
        for name in names
        if _look(name) == look and name[0] != "." and os.path.exists(base / missing.parent / name)  # noqa: PTH110 (never raises)
    )
    if not alike:
        return None
    same = [name for name in alike if _as_typed(name) == missing.name]
    if len(same) == 1:
        return missing.with_name(same[0]) / inner.relative_to(missing)
    spelt = " or ".join(json.dumps(name) for name in alike)
    raise invalid("path", f"That name is stored in another spelling. Use {spelt}, given here as JSON.")


def first_text_files(base: Path) -> list[str]:
    """A sample, so that a large folder takes no longer."""
    found = (
        os.path.relpath(Path(folder, name), base)
        for folder, _, names in islice(os.walk(base), _SAMPLE)
        for name in sorted(names)
        if name.lower().endswith((".csv", ".tsv", ".txt"))
    )
    return list(islice(found, _SAMPLE))


@contextlib.contextmanager
def folder_at(base: Path, inner: Path, *, create: bool = False) -> Iterator[int]:
    """A descriptor, reached one step at a time without following a link."""
    descriptor = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in inner.parts:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            below = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = below
        yield descriptor
    finally:
        os.close(descriptor)
