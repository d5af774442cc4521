"""Selecting fields of a JSON value by the names that a manifest lists."""

import re
from collections.abc import Iterable
from typing import Any

from agent_reach import exact_json

_NUMBER = re.compile(r"_\d+$")
_LIST_STEP = re.compile(r"\[[\d*]*\]|\.\*(?=\.)|^\$\.")


def steps_of(entry: str) -> list[str]:
    return _LIST_STEP.sub("", entry).casefold().split(".")


def parse_document(text: str) -> Any:
    """The JSON object or list that this text is, or None. If it was encoded twice, the text of the inner one."""
    if not text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
        return None
    try:
        document = exact_json.loads_untrusted(text, lenient=True)
    except ValueError:
        return None
    return None if isinstance(document, str) and parse_document(document) is None else document


class FieldPaths:
    """A bare name matches at any depth, and a dotted path only from the top. Lists are passed through."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {".".join(steps_of(entry)) for entry in entries}

    @classmethod
    def by_last_name(cls, entries: Iterable[str]) -> "FieldPaths":
        """For masking, where matching too much is the safe mistake."""
        return _Numbered(entry.rpartition(".")[2] for entry in entries)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def matches(self, *path: str) -> bool:
        return path[-1].casefold() in self._entries or ".".join(path).casefold() in self._entries

    def remove_from(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        """Text that is a JSON document, as MCP tools return, is parsed, and paths start afresh in it."""
        if not self._entries:
            return value
        if isinstance(value, dict):
            kept = ((key, item) for key, item in value.items() if not self.matches(*path, key))
            return {key: self.remove_from(item, (*path, key)) for key, item in kept}
        if isinstance(value, list):
            return [self.remove_from(item, path) for item in value]
        if isinstance(value, str) and (document := parse_document(value)) is not None:
            return self.remove_from(document)
        return value


class _Numbered(FieldPaths):
    """A row's second column named `pin` is `pin_2`, and is as secret as the first."""

    def matches(self, *path: str) -> bool:
        name = path[-1]
        return super().matches(name) or (name[-1:].isdigit() and super().matches(_NUMBER.sub("", name)))
