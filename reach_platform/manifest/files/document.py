"""Reading a YAML or JSON file into plain values, remembering the line of each key."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from agent_reach import exact_json
from probes.schema import KeyPath, SchemaError, did_you_mean
from reach_platform.home import UserError

MAX_BYTES = 10 * 1024 * 1024
MAX_VALUES = 1_000_000  # counted after aliases are expanded
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{")
# Stricter than YAML, so that 007 and 0x1F stay as they were typed.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,300}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)?(\.\d+|(?<=\d)(?=[eE]))([eE][-+]?\d{1,2})?")


class ManifestError(UserError):
    pass


class Document:
    def __init__(self, path: Path, variables: Mapping[str, str] | None) -> None:
        """Without `variables`, `${...}` is ordinary text."""
        self.path = path
        self._variables = variables
        self._lines: dict[KeyPath, int] = {}
        self._faults: list[SchemaError] = []
        root = self._compose()
        if root is None:
            raise ManifestError(f"{self.name}: the file is empty.")
        self.data = self._convert(root, (), root.start_mark.line)
        if self._faults:
            raise self.error(self._faults)

    @property
    def name(self) -> str:
        path, here = self.path.absolute(), Path.cwd()
        return str(path.relative_to(here) if path.is_relative_to(here) else path)

    def error(self, faults: Iterable[SchemaError]) -> ManifestError:
        located = sorted(dict.fromkeys((self._line(f.path), _dotted(f.path), f.message) for f in faults))
        lines = [f"{self.name}:{line}: {key}{': ' if key else ''}{message}" for line, key, message in located]
        return ManifestError("\n".join(lines[:20]))

    def _line(self, path: KeyPath) -> int:
        while path not in self._lines:
            path = path[:-1]
        return self._lines[path] + 1

    def _compose(self) -> Node | None:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise ManifestError(f"{self.name}: the file is over 10 MB.")
            # As bytes: YAML itself defines how a byte order mark selects UTF-8 or UTF-16.
            content = self.path.read_bytes()
            # In JSON a tab is only ever white space, but YAML refuses it as indentation.
            content = (
                content.replace(b"\t", b" ")
                if self.path.suffix == ".json" and b"\0" not in content
                else content
            )
            # Not the round-trip loader, which marks each fold of a `>` scalar with a BEL character.
            node: Node | None = YAML(typ="safe", pure=True).compose(content)
        except OSError as error:
            raise ManifestError(f"{self.name}: {error.strerror}.") from None
        except ReaderError:
            message = "this is not UTF-8 text, or it holds a control character. Save it as UTF-8."
            raise ManifestError(f"{self.name}: {message}") from None
        except MarkedYAMLError as error:
            # Without the parser's excerpt of the line, which may hold a secret.
            hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
            if "mapping values" in str(error.problem):
                hint = " Check the indentation here and above, and that a plain space follows each colon."
            problem = "the value is not defined" if "alias" in str(error.problem) else error.problem
            raise ManifestError(
                f"{self.name}:{error.problem_mark.line + 1}: not valid: {problem}.{hint}"
            ) from None
        except RecursionError:
            raise ManifestError(f"{self.name}: nested more than {exact_json.MAX_DEPTH} deep.") from None
        return node

    def _convert(self, node: Node, path: KeyPath, line: int) -> Any:
        self._lines[path] = line
        if len(path) > exact_json.MAX_DEPTH or len(self._lines) > MAX_VALUES:
            limits = f"more than {exact_json.MAX_DEPTH} deep, or holds more than {MAX_VALUES} values"
            raise ManifestError(f"{self.name}:{line + 1}: the file is nested {limits}.")
        if isinstance(node, ScalarNode):
            return self._scalar(node, path)
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, path, depth=0)
            return {name: self._convert(value, (*path, name), line) for name, (line, value) in pairs.items()}
        return [
            self._convert(item, (*path, index), item.start_mark.line) for index, item in enumerate(node.value)
        ]

    def _pairs(self, node: Node, path: KeyPath, *, depth: int) -> dict[str, tuple[int, Node]]:
        merged: dict[str, tuple[int, Node]] = {}
        own: dict[str, tuple[int, Node]] = {}
        if not isinstance(node, MappingNode) or depth > 4:
            raise self.error([SchemaError("`<<` takes mappings, merged at most 4 deep", *path)])
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.error(
                    [SchemaError("a key must be plain text. Quote a value that starts with {", *path)]
                )
            if str(key.tag).endswith(":merge"):
                for source in [value] if isinstance(value, MappingNode) else value.value[:8]:
                    merged = self._pairs(source, path, depth=depth + 1) | merged
            elif key.value in own:
                message = f"{key.value}: this key is already set on line {own[key.value][0] + 1}."
                raise ManifestError(f"{self.name}:{key.start_mark.line + 1}: {message}")
            else:
                own[key.value] = (key.start_mark.line, value)
        return merged | own

    def _scalar(self, node: ScalarNode, path: KeyPath) -> Any:
        text = (
            node.value
            if self._variables is None
            else _VARIABLE.sub(lambda m: self._expand(m, path), node.value)
        )
        # Joins the surrogate pairs that JSON writes for an emoji.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "\0" in text:
            self._faults.append(SchemaError("cannot hold a NUL character", *path))
        # Quoted, or tagged !!str. A variable's value has no tag of its own, so it is read by its looks.
        if str(node.tag).endswith(":str") and (node.style or text == node.value):
            return text
        if str(node.tag).endswith((":null", ":bool")):
            return {"true": True, "false": False}.get(text.lower())
        if _INTEGER.fullmatch(text):
            return int(text)
        if len(text) < 200 and _DECIMAL.fullmatch(text):
            number = exact_json.number(text)
            # A variable may be a secret that only looks like a number.
            return number if text == node.value or str(number) == text else text
        return text

    def _expand(self, match: re.Match[str], path: KeyPath) -> str:
        assert self._variables is not None
        name, default = match[1], match[2]
        if match[0] == "$${":
            return "${"
        if name is None:
            self._faults.append(
                SchemaError("expected ${NAME} or ${NAME:-default}. Write $${ for a literal ${", *path)
            )
        elif name not in self._variables and default is None:
            hint = did_you_mean(name, self._variables, cutoff=0.8)
            self._faults.append(SchemaError(f"{name} is not set in the environment or in .env.{hint}", *path))
        return self._variables.get(name) or default or ""


def _dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
