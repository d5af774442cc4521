"""Keeping requests inside `allowed_paths`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from probes.kinds.base import out_of_bounds

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DECODINGS = 4


def is_plain_segment(segment: str) -> bool:
    """False where any server might read a separator or a step upwards, however often it decodes."""
    for _ in range(_DECODINGS):
        folded = unicodedata.normalize("NFKC", segment)
        # Java servers drop what follows a semicolon, and Windows drops trailing spaces.
        if re.search(r"[/\\\x00-\x1f\x7f]", folded) or not folded.partition(";")[0].strip(". "):
            return False
        if (segment := unquote(folded)) == folded:
            return True
    return False


def segments(path: str) -> list[str]:
    """The decoded segments of an encoded path. One trailing slash is allowed."""
    parts = path.removeprefix("/").removesuffix("/").split("/") if path not in ("", "/") else []
    if not all(map(is_plain_segment, parts)):
        raise out_of_bounds("The path may not contain '.', '..', empty or encoded separator segments.")
    return [unquote(part) for part in parts]


def is_within(path: str, allowed: Iterable[str]) -> bool:
    parts = segments(path)
    return any(parts[: len(prefix)] == prefix for prefix in map(segments, allowed))


def check_value(name: str, value: str, *, slashes: bool) -> None:
    if slashes and not all(map(is_plain_segment, value.split("/"))):
        raise out_of_bounds(
            f"No part of '{name}' between slashes may be empty, '.' or '..'. Send the plain path."
        )
    if not slashes and not is_plain_segment(value):
        raise out_of_bounds(
            f"'{name}' becomes one segment of the address, so it cannot be empty, '.' or '..', or contain a "
            "slash. Send the plain identifier. If that has a slash, an administrator must set `slashes`."
        )


def fill(template: str, encoded: Mapping[str, str]) -> str:
    pieces = PLACEHOLDER.split(template)  # literal, name, literal, ...
    return "".join(encoded[piece] if index % 2 else encode(piece) for index, piece in enumerate(pieces))


def encode(path: str) -> str:
    return quote(path, safe="/%:@!$&'()*+,;=")
