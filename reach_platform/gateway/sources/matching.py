"""Whether a value stands in a text or a field. Only letter case is ignored, so a look-alike never matches."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agent_reach import binary
from audit.field_paths import parse_document

SHORTEST_IN_TEXT = 4
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts in which words touch each other
_LETTER = rf"[^\W{_UNSPACED}]|[\u0300-\u036f]"
_IS_LETTER = re.compile(_LETTER)
# What makes a value only a part of a longer word, number or address.
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER})[-.+@/%=&?#:'’]*\Z|@\Z")
_JOINED_AFTER = re.compile(rf"[-.+@/%=&?#:~]*(?:{_LETTER})|,\d{{3}}(?!\d)")
_SCHEME = re.compile(r"(?:https?://|mailto:)\Z")
_LEADING_SCHEME = re.compile(r"\A(?:https?://|mailto:)")
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_ZERO_DECIMALS = re.compile(r"(\.\d*[1-9])0+\Z|\.0+\Z")
_MORE_ZEROS = re.compile(r"0+(?!\d)"), re.compile(r"\.0+(?!\d)")
_IN_GROUPS = re.compile(r"(?:[a-z]{2}\d\d|\d{4})(?:[ -]?[a-z\d]{1,4}){2,8}")  # an IBAN or a card number
_SIGNS = "\N{KELVIN SIGN}\N{ANGSTROM SIGN}\N{OHM SIGN}"  # `lower` would make ordinary letters of these
_MOST_TRIED = 2000


def lowered(text: str) -> str:
    if not text.isascii():
        for sign in _SIGNS:
            text = text.replace(sign, "\N{REPLACEMENT CHARACTER}")
    return text.lower()


def comparable(value: Any) -> str:
    """The same for 7, 7.0 and "7", and for a link with and without its scheme."""
    text = lowered(value).strip() if isinstance(value, str) else f"{Decimal(str(value)):f}"
    if _NUMBER.fullmatch(text):
        return _ZERO_DECIMALS.sub(r"\1", text)
    return _LEADING_SCHEME.sub("", text).removesuffix("/") or text


def needs_whole_field(value: str) -> bool:
    """It could stand in any text by chance."""
    return len(value) < SHORTEST_IN_TEXT or bool(_NUMBER.fullmatch(value))


def spellings(value: str) -> set[str]:
    if not _IN_GROUPS.fullmatch(value):
        return {value}
    compact = re.sub("[ -]", "", value)
    return {value, compact, " ".join(re.findall(".{1,4}", compact))}


def place_in(text: str, value: str) -> int | None:
    """Where a `comparable` value stands in `lowered` text as whole words."""
    start = -1
    for _ in range(_MOST_TRIED):
        if (start := text.find(value, start + 1)) < 0:
            break
        if _starts_words(text, start) and _ends_words(text, start + len(value), value):
            return start
    return None


def _starts_words(text: str, start: int) -> bool:
    before = _SCHEME.sub("", text[max(start - 12, 0) : start])
    if not _IS_LETTER.match(text, start):
        return not (text[start] in "-.+@/" and _JOINED_BEFORE.search(before))
    # A label's colon, as in `to:ann@example.com`, joins nothing.
    is_labelled = before.endswith(":") and before[-2:-1].isalpha()
    is_in_thousands = text[start].isdigit() and before.endswith(",") and before[-2:-1].isdigit()
    return (is_labelled or not _JOINED_BEFORE.search(before)) and not is_in_thousands


def _ends_words(text: str, end: int, value: str) -> bool:
    if _NUMBER.fullmatch(value) and (zeros := _MORE_ZEROS["." not in value].match(text, end)):
        end = zeros.end()
    is_unspaced = re.match(f"[{_UNSPACED}]", value[-1])
    return bool(is_unspaced) or not _JOINED_AFTER.match(text, end, end + 12)


def fields_of(data: Any, *, with_names: bool = True) -> Iterator[Any]:
    """Every text and number in it, also inside text that is JSON."""
    if isinstance(data, dict) and not binary.is_encoded(data):
        for name, item in data.items():
            if with_names:
                yield name
            yield from fields_of(item, with_names=with_names)
    elif isinstance(data, list):
        for item in data:
            yield from fields_of(item, with_names=with_names)
    elif isinstance(data, str) and (document := parse_document(data)) is not None:
        yield from fields_of(document, with_names=with_names)
    elif isinstance(data, str | int | float | Decimal) and not isinstance(data, bool):
        yield data
