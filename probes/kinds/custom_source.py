"""The files that make up a probe written in Python. They are read, never imported."""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path


def _imported_by(file: Path) -> Iterator[Path]:
    """The files that its relative imports may mean, which is the only way to import from `probes/`."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except SyntaxError:  # loading the code reports it
        return
    for node in nodes:
        if not (isinstance(node, ast.ImportFrom) and 0 < node.level <= len(file.parents)):
            continue
        for alias in node.names:
            place = file.parents[node.level - 1]
            for name in filter(None, f"{node.module or ''}.{alias.name}".split(".")):
                yield from (place / f"{name}.py", place / name / "__init__.py")
                place /= name


def files_of(main: Path) -> list[Path]:
    """It, and those that it imports, directly or not. Nothing if it is missing."""
    found, pending = list[Path](), [main]
    while pending:
        if (file := pending.pop()) not in found and file.is_file():
            found.append(file)
            pending += _imported_by(file)
    return found


def digest_of(main: Path) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files_of(main))).hexdigest()
