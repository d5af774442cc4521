"""Text with its escapes and look-alike characters written plainly, so that one pattern finds every spelling."""

import html
import re
import unicodedata
from bisect import bisect_right
from functools import lru_cache
from urllib.parse import unquote

_UNUSUAL = re.compile(
    r"[%&\u00a0\u00ad\u2000-\u2015\u202a-\u202f\u2060\u2066-\u2069\u2212\u3000\ufeff\uff08-\uff5a]"
    r"(?:(?<=%)(?:25)?[0-9A-Fa-f]{2}(?:%[89ABab][0-9A-Fa-f]){0,3}|(?<=&)#?\w{2,8};|(?<![%&\uff0c\uff1a\uff1b\uff1f]))"
)


@lru_cache(maxsize=1024)
def _plain(written: str) -> str:
    """One character or none."""
    text = unicodedata.normalize("NFKC", html.unescape(unquote(unquote(written))))
    if len(text) != 1:
        return " "
    category = unicodedata.category(text)
    if category == "Pd" or text == "\N{MINUS SIGN}":
        return "-"
    return "" if category == "Cf" else text


def has_unusual_spelling(text: str) -> bool:
    return (not text.isascii() or "%" in text or "&" in text) and bool(_UNUSUAL.search(text))


class PlainSpelling:
    def __init__(self, written: str) -> None:
        # After each replacement: the position in `text`, and how much further it is in what was written.
        self._positions, self._shifts = [0], [0]
        self.text = _UNUSUAL.sub(self._replace, written)

    def _replace(self, match: re.Match[str]) -> str:
        plain = _plain(match[0])
        self._shifts.append(self._shifts[-1] + len(match[0]) - len(plain))
        self._positions.append(match.end() - self._shifts[-1])
        return plain

    def as_written(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._positions, position) - 1]
