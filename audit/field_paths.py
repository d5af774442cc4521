"""Selecting fields of a JSON value by the names that a manifest lists."""

import re
from collections.abc import Iterable
from typing import Any

from agent_reach import exact_json

_LIST_STEP = re.compile(r"\[[\d*]*\]|\.\*(?=\.)|^\$\.")


class FieldPaths:
    """A bare name matches at any depth, and a dotted path only from the top. Lists are passed through."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {_LIST_STEP.sub("", entry).casefold() for entry in entries}

    @classmethod
    def by_last_name(cls, entries: Iterable[str]) -> "FieldPaths":
        """For masking, where matching too much is the safe mistake."""
        return cls(entry.rpartition(".")[2] for entry in entries)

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
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            try:
                return self.remove_from(exact_json.loads_untrusted(value))
            except ValueError:
                return value
        return value
