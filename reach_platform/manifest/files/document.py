"""Reading a YAML or JSON file into plain values, remembering the line of each key."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent_reach.text import NotText, decode
from probes.schema import KeyPath, SchemaError, did_you_mean
from reach_platform.home import UserError
from reach_platform.manifest.files.yaml_parser import MAX_BYTES, YamlError, parse

MOST_FAULTS = 20
_VARIABLE = re.compile(r"\$\$\{|\$\{file:[^}]+\}|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{")


class ManifestError(UserError):
    pass


def shown_path(path: Path) -> str:
    path, here = path.absolute(), Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def read_text(path: Path) -> str:
    """Raises ManifestError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # a pipe has no size to ask for
        if len(content) > MAX_BYTES:
            raise ManifestError(f"{shown_path(path)}: the file is over 10 MB.")
        return decode(content).text
    except OSError as error:
        raise ManifestError(f"{shown_path(path)}: {error.strerror}.") from None
    except NotText as error:
        raise ManifestError(f"{shown_path(path)}: {error}. Save it as UTF-8.") from None


class Document:
    def __init__(self, path: Path, variables: Mapping[str, str] | None) -> None:
        """Without `variables`, `${...}` is ordinary text."""
        self.path, self.name = path, shown_path(path)
        self._variables = variables
        self._faults: list[SchemaError] = []
        text = read_text(path)
        if path.suffix.lower() == ".json":  # there a tab is only white space, but YAML refuses some
            text = text.replace("\t", " ")
        try:
            self._parsed = parse(text, None if variables is None else self._expanded)
        except YamlError as error:
            raise ManifestError(f"{self.name}:{error}") from None
        self.data = self._parsed.data
        if self.data is None:
            raise ManifestError(f"{self.name}: the file is empty.")
        if self._faults:
            raise self.error(self._faults)

    def error(self, faults: Iterable[SchemaError]) -> ManifestError:
        located = sorted({(self._parsed.line_of(f.path), _dotted(f.path), f.message) for f in faults})
        lines = [f"{self.name}:{line}: {key}{': ' if key else ''}{message}" for line, key, message in located]
        return ManifestError("\n".join(lines[:MOST_FAULTS]))

    def _expanded(self, text: str, path: KeyPath) -> str:
        added = 0

        def value_of(match: re.Match[str]) -> str:
            nonlocal added
            value = self._expand(match, path) if added <= MAX_BYTES else ""  # the parser then refuses it
            added += len(value)
            return value

        return _VARIABLE.sub(value_of, text)

    def _expand(self, match: re.Match[str], path: KeyPath) -> str:
        assert self._variables is not None
        name, default = match[1], match[2]
        if match[0] == "$${":
            return "${"
        if name is None and match[0].startswith("${file:"):  # read when the secret is used
            return match[0]
        if len(self._faults) >= MOST_FAULTS:
            return ""
        if name is None:
            self._faults.append(
                SchemaError(
                    "expected ${NAME} or ${NAME:-default}, or ${file:PATH} for a secret. Write $${ for a literal ${",
                    *path,
                )
            )
        elif name not in self._variables and default is None:
            hint = did_you_mean(name, self._variables, cutoff=0.8)
            self._faults.append(SchemaError(f"{name} is not set in the environment or in .env.{hint}", *path))
        return self._variables.get(name) or default or ""


def _dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
