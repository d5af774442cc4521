"""What a probe names, but may not open or connect to, with the `sandbox` line that grants it."""

# Unlike pathlib, os.path does not raise for a name that is too long or may not be looked at.
# ruff: noqa: PTH110

import ast
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probes.project import located
from probes.sandbox.confinement import Confinement, granted_paths, hidden_files, is_on, ports_named_in

_MOST_PATHS = 5


def hint_for(error: BaseException) -> str:
    refused = isinstance(error, PermissionError) and is_on()
    return " An administrator grants it files and ports under the probe's `sandbox` key." * refused


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def literals_in(file: Path) -> list[str]:
    """Without docstrings, whose links the code does not follow."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError):  # loading the code reports these
        return []
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def _closed_paths(confinement: Confinement, texts: list[str]) -> list[str]:
    settled = [*confinement.granted, *map(located, confinement.code.paths), *hidden_files(), Path("/dev")]
    closed = []
    for name in dict.fromkeys(text.rpartition("=")[2] for text in texts):  # as in `--root=/data`
        if not name.strip("/") or not name.isprintable() or "://" in name:
            continue
        [path] = granted_paths([name])
        if os.path.exists(path) and not any(map(path.is_relative_to, settled)):
            closed.append(name)
    return closed[:_MOST_PATHS]


def warnings(confinement: Confinement, texts: list[str], *, declared: bool, needs_port: int = 0) -> list[str]:
    """`texts` are those of its settings and code. `declared` is whether it has a `sandbox` key."""
    if not is_on():
        return []
    grant = confinement.grant
    found = [
        f"Its sandbox grants {name}, which does not exist, so the grant has no effect. Make the folder."
        for name in [*grant.read, *grant.write]
        if not os.path.exists(*granted_paths([name]))
    ]
    paths = _closed_paths(confinement, texts)
    ports = sorted((ports_named_in(texts) | {needs_port}) - confinement.ports - {0})
    if paths or ports:
        keys = {"read": grant.read + paths, "write": grant.write, "ports": grant.ports + ports}
        line = ", ".join(f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in keys.items() if v)
        closed = ", ".join([*paths, *(f"port {port}" for port in ports)])
        found.append(
            f"Its sandbox keeps it from {closed}. If it needs that, give the probe `sandbox: {{{line}}}`."
            + " A folder that it changes goes under `write`." * bool(paths)
        )
    elif not declared:
        found.append(
            "It can read only its own code, and write only in its TMPDIR. If it needs more, give the probe "
            "`sandbox: {read: [FOLDER], write: [FOLDER], ports: [443]}`. If not, `sandbox: {}` ends this notice."
        )
    return found
