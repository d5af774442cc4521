"""Rows from CSV and TSV text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from probes.kinds.base import invalid
from probes.kinds.filesystem.cells import Fault, Row, Unreadable, extent

SUFFIXES = {".csv": ",", ".tsv": "\t"}
DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SAMPLE = 50
# Spreadsheets quote a cell that holds a line break or a tab. Other programs quote nothing, so a
# mark counts only if its pair ends the cell, and the two do not span both columns and lines.
_TABBED_CELL = re.compile(
    r""" *+(?:"((?:[^"\t]++|"")*+|(?:[^"\r\n]++|"")*+)"|([^\t\r\n]*+))(\t|\r\n?|\n|\Z)"""
)

csv.field_size_limit(2**30)


def read_rows(text: str, suffix: str, delimiter: str | None) -> Iterator[Row]:
    if stated := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's own hint
        text, delimiter = text[stated.end() :], delimiter or stated[1]
    reader = _reader(text, delimiter or _delimiter_of(text, SUFFIXES.get(suffix, ",")), strict=True)
    start = 1
    try:
        for row in reader:
            yield row
            start = getattr(reader, "line_num", 0) + 1
    except csv.Error:
        raise Unreadable(Fault.QUOTE, start) from None


def _reader(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    if delimiter == "\t":
        return _tabbed_rows(text)
    # csv drops the spaces before a cell, but not those after it. A quoted cell keeps its own.
    ends = re.escape(delimiter) + r"\r\n"
    text = re.sub(rf"""((?<![^{ends}]) *+"(?:[^"]++|"")*+")|(?<! ) ++(?![^{ends}])""", r"\1", text)
    return csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=strict, skipinitialspace=True
    )


def _tabbed_rows(text: str) -> Iterator[Row]:
    row: list[Any] = []
    for cell in _TABBED_CELL.finditer(text):
        quoted, bare, end = cell.groups()
        row.append(bare.rstrip(" ") if quoted is None else quoted.replace('""', '"'))
        if end != "\t":
            yield row
            row = []


def _fit(text: str, delimiter: str) -> tuple[float, int]:
    """The share of rows that have the header's width, and that width."""
    widths = [len(row) for row in islice(filter(extent, _reader(text, delimiter, strict=False)), _SAMPLE)]
    split = [width for width in widths if width > 1]
    if not split or (len(split) * 2 <= len(widths) and widths[0] == 1 and widths[-len(split) :] != split):
        return 0, 1
    header = next(width for width in split if width * 2 > Counter(split).most_common(1)[0][0])
    return (widths.count(header) / len(widths), header) if len(split) > 1 or widths[0] > 1 else (0, 1)


def _delimiter_of(text: str, usual: str) -> str:
    fits = {delimiter: _fit(text[:200_000], delimiter) for delimiter in DELIMITERS}
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if not fits[best[0]][0] or (usual == "\t" and usual in best):
        return usual
    if len(best) > 1:
        either = " or ".join(DELIMITERS[delimiter] for delimiter in best)
        raise invalid(
            "delimiter", f"The columns could be separated by {either}. Call again with `delimiter`."
        )
    return best[0]
