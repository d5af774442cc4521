"""Writing values into a query, a form, a path or a header."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from agent_reach import exact_json

Style = Literal["comma", "space", "pipe", "tab", "pairs", "deep", "spread", "json"]
Encode = Callable[[str], str]
SEPARATORS = {"comma": ",", "pairs": ",", "space": " ", "pipe": "|", "tab": "\t"}


def text_of(value: Any, style: Style | None = None, encode: Encode = str) -> str:
    """A comma between items stays literal, so that the target can tell it from one inside an item."""
    if style not in SEPARATORS or not isinstance(value, list | dict):
        return encode(value if isinstance(value, str) and style != "json" else exact_json.dumps(value))
    separator = "," if SEPARATORS[style] == "," else encode(SEPARATORS[style])
    if isinstance(value, list):
        return separator.join(text_of(item, None, encode) for item in value)
    joint = "=" if style == "pairs" else separator
    return separator.join(encode(key) + joint + text_of(item, None, encode) for key, item in value.items())


def pairs_of(name: str, value: Any, style: Style | None, encode: Encode = str) -> Iterator[tuple[str, str]]:
    """Without a style, a list repeats its name and an object is JSON."""
    if value is None:
        return
    if isinstance(value, dict) and style == "spread":
        for key, item in value.items():
            yield from pairs_of(key, item, None, encode)
    elif isinstance(value, dict | list) and style == "deep":
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs_of(f"{name}[{key}]", item, style, encode)
    elif isinstance(value, list) and style in (None, "spread"):
        yield from ((encode(name), text_of(item, None, encode)) for item in value if item is not None)
    else:
        yield encode(name), text_of(value, style, encode)
