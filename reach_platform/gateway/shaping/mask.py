"""Masking values by their field's name, and by what is found in them. Masking twice changes nothing more."""

from collections.abc import Collection
from decimal import Decimal
from functools import cache
from typing import Any

from agent_reach import exact_json
from audit.field_paths import FieldPaths, parse_document
from audit.redaction import MASK, Redactor, base64_key

_SHOWS_ITS_END_FROM = 11
_SHORTEST_FOUND = 6
_MOST_PASSES = 5


def is_masked(text: str) -> bool:
    return text.startswith(MASK) and len(text) in (len(MASK), len(MASK) + 4)


def masked(value: Any) -> Any:
    if value is None:
        return None
    text = "" if isinstance(value, dict | list | bool) else str(value)
    if is_masked(text):
        return text
    return MASK + text[-4:] if len(text) >= _SHOWS_ITS_END_FROM else MASK


class _InSentences(Redactor):
    mask = staticmethod(masked)


class Masker:
    def __init__(self, names: Collection[str], kinds: Collection[str]) -> None:
        self._names, self._kinds = names, kinds
        self._is_named = cache(FieldPaths.by_last_name(names).matches)
        self._in_sentences, self._in_key = _InSentences(fields=names), cache(self._detected)
        if kinds:  # its tables take a while to load
            from reach_platform.gateway.shaping.detect import find

            self._find = find

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._in_text(value) if len(value) >= _SHORTEST_FOUND else value
        if isinstance(value, dict):
            encoded = base64_key(value) if "base64" in value or "mimeType" in value else None
            shaped: dict[str, Any] = {}
            for key, item in value.items():
                name = self._in_key(key)
                # Two keys may be masked alike.
                name = f"{name} ({len(shaped) + 1})" if name in shaped else name
                shaped[name] = masked(item) if self._is_named(key) else item if key == encoded else self(item)
            return shaped
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, int | float | Decimal) and value >= 10**10 and value == int(value):
            found = self._detected(digits := str(int(value)))
            return value if found == digits else found
        return value

    def _in_text(self, text: str) -> str:
        if '"' in text or "[" in text:
            if (document := parse_document(text)) is not None:
                return text if (shaped := self(document)) == document else exact_json.dumps(shaped)
            text = self._in_sentences(text)
        return self._detected(text)

    def _detected(self, text: str) -> str:
        """Until nothing is found, since a mask's last characters can form a new value with what follows."""
        for _ in range(_MOST_PASSES):
            if not (self._kinds and (spans := self._find(text, self._kinds))):
                return text
            pieces, copied = [], 0
            for start, end in spans:
                pieces += [text[copied:start], masked(text[start:end])]
                copied = end
            text = "".join([*pieces, text[copied:]])
            if is_masked(text):
                return text
        return MASK
