"""Keeping secrets and sensitive fields out of what is stored or shown."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
# A shorter text would match all over ordinary data.
SHORTEST_SECRET = 4


class Redactor:
    """Masks `fields` by name at any depth, and `values` wherever they occur, however they are escaped."""

    def __init__(self, *, fields: Iterable[str] = (), values: Iterable[str] = ()) -> None:
        self._fields = {name.rpartition(".")[2].casefold() for name in fields}
        spellings = {form for value in values if len(value) >= SHORTEST_SECRET for form in _spellings(value)}
        self._values = sorted(spellings, key=len, reverse=True)

    @classmethod
    def for_params(cls, fields: Iterable[str], params: Any) -> "Redactor":
        """Also hides the values of sensitive parameters where an address or an error repeats them."""
        fields = list(fields)
        return cls(fields=fields, values=cls(fields=fields)._sensitive_values(params, inside=False))

    def __call__(self, value: Any) -> Any:
        if not (self._fields or self._values):
            return value
        if isinstance(value, dict):
            return {
                self(key): MASK if key.casefold() in self._fields else self(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, str):
            for secret in self._values:
                value = value.replace(secret, MASK)
        elif _is_number(value) and str(value) in self._values:
            return MASK
        return value

    def _sensitive_values(self, value: Any, *, inside: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._sensitive_values(item, inside=inside or key.casefold() in self._fields)
        elif isinstance(value, list):
            for item in value:
                yield from self._sensitive_values(item, inside=inside)
        elif inside and (isinstance(value, str) or _is_number(value)):
            yield str(value)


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
