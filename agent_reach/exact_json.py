"""JSON that keeps every digit, and whose text is safe in any column, terminal or log line."""

import json
import re
from decimal import Decimal
from functools import cache
from typing import Any

import simplejson

MAX_DEPTH = 64
_LARGEST_EXPONENT = 308
_LONGEST_NUMBER = 400
# Lone surrogates cannot be encoded; the rest would drive a terminal or reorder the text around them.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")


_EMPTY: dict[type, str] = {dict: "{}", list: "[]", str: '""'}


def number(text: str) -> float | Decimal:
    """A float where that loses nothing, otherwise a Decimal."""
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    if len(text) > _LONGEST_NUMBER or abs(exact.adjusted()) > _LARGEST_EXPONENT:
        raise ValueError("a number is out of range")
    rounded = float(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def _number_or_text(text: str) -> float | Decimal | str:
    try:
        return number(text)
    except ValueError:
        return text


_decoder = simplejson.JSONDecoder(parse_float=number)
_lenient_decoder = simplejson.JSONDecoder(parse_float=_number_or_text, parse_constant=str, strict=False)


def loads(text: str | bytes) -> Any:
    return _decoder.decode(text)


def loads_untrusted(text: str | bytes, *, lenient: bool = False) -> Any:
    """Raises ValueError past MAX_DEPTH too, so that later code may recurse freely.

    `lenient` takes what many servers write: raw line breaks in strings, and NaN, Infinity or 1e999, as text.
    """
    too_deep = ValueError(f"nested more than {MAX_DEPTH} deep")
    try:
        value = _lenient_decoder.decode(text) if lenient else loads(text)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise too_deep


@cache
def _encoders(sort_keys: bool, indent: int | None) -> tuple[json.JSONEncoder, simplejson.JSONEncoder]:
    style: dict[str, Any] = {
        "ensure_ascii": False,
        "allow_nan": False,
        "sort_keys": sort_keys,
        "indent": indent,
    }
    style["separators"] = (",", ": " if indent else ":")
    return json.JSONEncoder(**style), simplejson.JSONEncoder(**style)


def dumps(value: Any, *, sort_keys: bool = False, indent: int | None = None) -> str:
    if not value and type(value) in _EMPTY:
        return _EMPTY[type(value)]
    quick, exact = _encoders(sort_keys, indent)
    try:
        text = quick.encode(value)
    except TypeError:  # it holds a Decimal
        text = exact.encode(value)
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def canonical(value: Any) -> str:
    return dumps(value, sort_keys=True)
