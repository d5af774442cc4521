"""Keeping a path inside its root, also when links change between the check and the use."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from probes.kinds.base import out_of_bounds
from probes.project import located, refuse_own_files

_LONGEST, _LONGEST_NAME = 1024, 255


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
    return base, inner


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
