"""Writing values into a query, a form, a path or a header."""

from collections.abc import Iterator
from typing import Any, Literal

from agent_reach import exact_json

Style = Literal["comma", "space", "pipe", "tab", "deep", "spread", "json"]
_SEPARATORS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}


def text_of(value: Any, style: Style | None = None) -> str:
    if style in _SEPARATORS and isinstance(value, list | dict):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        return _SEPARATORS[style].join(map(text_of, items))
    return value if isinstance(value, str) and style != "json" else exact_json.dumps(value)


def pairs_of(name: str, value: Any, style: Style | None) -> Iterator[tuple[str, str]]:
    """Without a style, a list repeats its name and an object is JSON."""
    if value is None:
        return
    if isinstance(value, dict) and style in ("deep", "spread"):
        for key, item in value.items():
            yield from (
                pairs_of(f"{name}[{key}]", item, style) if style == "deep" else pairs_of(key, item, None)
            )
    elif isinstance(value, list) and style == "deep":
        for place, item in enumerate(value):
            yield from pairs_of(f"{name}[{place}]", item, style)
    elif isinstance(value, list) and style in (None, "spread"):
        yield from ((name, text_of(item)) for item in value if item is not None)
    else:
        yield name, text_of(value, style)
