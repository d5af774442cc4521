"""Keeping secrets and sensitive fields out of what is stored or shown."""

import base64
import html
import json
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from agent_reach import binary
from audit.field_paths import FieldPaths

MASK = "***"
CHANGED = "*** (changed)"
_JSON_KEY = re.compile(r'(?:[{,]|^)\s*("(?:[^"\\]|\\.){1,400}")\s*:\s*')
_JSON = json.JSONDecoder(strict=False)
# A shorter text would match all over ordinary data.
SHORTEST_SECRET = 4
_SHORTEST_BASE64 = 5
_WRAPPED_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{60,76}\r?\n)+[A-Za-z0-9+/]*=*")
_ADDRESS = re.compile(r"(https?://[^/\s]++|(?<!\S))(/.*)")


class Redactor:
    """Masks `fields` by name at any depth, and `values` wherever they occur, however they are escaped."""

    @staticmethod
    def mask(value: Any) -> Any:
        return MASK

    def __init__(self, *, fields: Iterable[str] = (), values: Iterable[str] = (), params: Any = None) -> None:
        """`values` are secrets, which are sought in Base64 and hex too. `params` is as for `for_params`."""
        self._fields = FieldPaths.by_last_name(fields)
        self.found_values = False
        sensitive = set(self._sensitive_values(params, inside=False)) if self._fields else set()
        short = {value for value in sensitive if len(value) < SHORTEST_SECRET}
        spellings = {form for value in sensitive - short for form in _spellings(value)}
        spellings.update(*(_encodings(value) for value in values if len(value) >= SHORTEST_SECRET))
        self._values = sorted(spellings, key=len, reverse=True)
        self._short_values = _standing_alone(short - {""})

    @classmethod
    def for_params(cls, fields: Iterable[str], params: Any) -> "Redactor":
        """Also hides the values of sensitive parameters where an address or an error repeats them."""
        return cls(fields=fields, params=params)

    def __call__(self, value: Any) -> Any:
        if not (self._fields or self._values):
            return value
        if isinstance(value, dict):
            encoded = base64_key(value)
            return {
                self(key): self.mask(item)
                if self._fields.matches(key)
                else (self._in_base64 if key == encoded else self)(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, str):
            value = self._in_json_text(value) if self._fields else value
            return self._in_addresses(self._without_values(value))
        if _is_number(value) and str(value) in self._values:
            self.found_values = True
            return MASK
        return value

    def _without_values(self, text: str) -> str:
        if not self._values or len(text) < len(self._values[-1]):
            return text
        cleaned = _WRAPPED_BASE64.sub(self._in_wrapped_base64, text) if "\n" in text else text
        for secret in self._values:
            cleaned = cleaned.replace(secret, MASK)
        self.found_values |= cleaned != text
        return cleaned

    def _in_wrapped_base64(self, lines: re.Match[str]) -> str:
        """Mail and PEM break Base64 into lines, and a break can fall inside a secret."""
        joined = "".join(lines[0].split())
        return lines[0] if (cleaned := self._without_values(joined)) == joined else cleaned

    def _in_addresses(self, text: str) -> str:
        """A short value would match all over other text, so it is masked only in a path or a query."""
        if not (short := self._short_values):
            return text
        return _ADDRESS.sub(lambda address: address[1] + short.sub(MASK, address[2]), text)

    def _in_base64(self, text: str) -> str:
        """In the bytes, since Base64 hides a secret and can spell a short one by chance."""
        try:
            content = original = binary.decode({"base64": text})
        except ValueError:
            return str(self(text))
        if text in self._values:
            return self._without_values(text)
        for secret in self._values:
            content = content.replace(secret.encode(errors="replace"), MASK.encode())
        self.found_values |= content != original
        return text if content == original else base64.b64encode(content).decode()

    def _in_json_text(self, text: str) -> str:
        """Key by key, so that JSON within a sentence, or cut short, is masked too."""
        pieces, copied, position = [], 0, 0
        while key := _JSON_KEY.search(text, position):
            position = start = key.end()
            sensitive = self._fields.matches(str(_json_at(key[1], 0)[0]))
            if sensitive or text.startswith('"', start):
                inner, position = _json_at(text, start)
                if (
                    masked := (MASK if inner is None else self.mask(inner)) if sensitive else self(inner)
                ) != inner:
                    pieces += [text[copied:start], json.dumps(masked, ensure_ascii=False)]
                    copied = position
        return "".join([*pieces, text[copied:]])

    def _sensitive_values(self, value: Any, *, inside: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._sensitive_values(item, inside=inside or self._fields.matches(key))
        elif isinstance(value, list):
            for item in value:
                yield from self._sensitive_values(item, inside=inside)
        elif inside and (isinstance(value, str) or _is_number(value)):
            yield str(value)


def mark_changes(masked: Any, *, before: Any, after: Any) -> Any:
    """`masked` is `after` with fields hidden. Each hidden value that differs from `before` says so."""
    if isinstance(masked, dict) and isinstance(before, dict) and isinstance(after, dict):
        return {
            key: mark_changes(item, before=before[key], after=after[key])
            if key in before and key in after
            else item
            for key, item in masked.items()
        }
    if isinstance(masked, list) and isinstance(before, list) and isinstance(after, list):
        paired = zip(masked, before, after, strict=False)
        return [mark_changes(item, before=old, after=new) for item, old, new in paired] + masked[
            len(before) :
        ]
    if isinstance(masked, str) and masked != after != before:
        return CHANGED if masked == MASK else f"{masked} (changed)"
    return masked


def _json_at(text: str, start: int) -> tuple[Any, int]:
    """The value and its end. One that cannot be read takes the rest of the text."""
    try:
        return _JSON.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, len(text)


def base64_key(value: dict[str, Any]) -> str | None:
    """Of our own form of bytes, or of an MCP content block."""
    keys = ("data", "blob") if "mimeType" in value else ("base64",)
    return next((key for key in keys if isinstance(value.get(key), str)), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


@lru_cache(maxsize=64)
def _spellings(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    in_urls = {quote(raw, safe=""), quote(raw), quote_plus(raw)}
    in_json = json.dumps(text)[1:-1]
    return {
        text,
        html.escape(text),
        repr(text)[1:-1],
        in_json,
        in_json.replace("/", "\\/"),
        *in_urls,
        *(re.sub("%[0-9A-F]{2}", lambda match: match[0].lower(), form) for form in in_urls),
    }


@lru_cache(maxsize=256)
def _encodings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    encoded = {base64.b64encode(raw).decode()}
    # After other text, as in `user:password`, a secret starts at one of three places in a group of Base64.
    for lead in range(3):
        text = base64.b64encode(bytes(lead) + raw).decode()
        # The characters at either end also hold bits of the text around it.
        encoded.add(text[math.ceil(lead * 8 / 6) : (lead + len(raw)) * 8 // 6])
    encoded |= {text.replace("+", "-").replace("/", "_") for text in encoded}
    texts = {
        secret,
        raw.hex(),
        raw.hex().upper(),
        *(text for text in encoded if len(text) >= _SHORTEST_BASE64),
    }
    return {form for text in texts for form in _spellings(text)}


def _standing_alone(values: set[str]) -> re.Pattern[str] | None:
    """Finds them where they are no part of a longer number or word."""
    forms = sorted({form for value in values for form in _spellings(value)}, key=len, reverse=True)
    patterns = [
        rf"(?<!\d){form}(?!\d)" if form.isdecimal() else f"(?<![A-Za-z]){re.escape(form)}(?![A-Za-z])"
        for form in forms
    ]
    return re.compile("|".join(patterns)) if patterns else None
