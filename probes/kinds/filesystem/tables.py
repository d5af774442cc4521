"""Rows from CSV, TSV and Excel files, as people really save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import charset_normalizer
import python_calamine

from agent_reach import ProbeError
from probes.kinds.base import invalid
from probes.kinds.values import plain, table
from probes.schema import did_you_mean
from probes.units import format_size

DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
LARGEST_UNPACKED = 128 * 1024 * 1024
_SAMPLE = 50
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]

csv.field_size_limit(2**30)


def unreadable(message: str) -> ProbeError:
    return ProbeError(message, callers_fault=True)


def decoded(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    candidates = [encoding.removesuffix("-sig")] if encoding else _ENCODINGS
    match = charset_normalizer.from_bytes(
        content, cp_isolation=candidates, threshold=10, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise unreadable(
            f"This is not text in {', '.join(candidates)}. The probe's `encoding` can name another."
        )
    return text, match.encoding


def _extent(row: list[Any]) -> int:
    return max((place for place, cell in enumerate(row, 1) if str(cell).strip()), default=0)


def _reader(text: str, delimiter: str, *, strict: bool) -> Any:
    return csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=strict, skipinitialspace=True
    )


def _fit(text: str, delimiter: str) -> tuple[float, int]:
    """The share of rows that have the header's width, and that width."""
    widths = [len(row) for row in islice(filter(_extent, _reader(text, delimiter, strict=False)), _SAMPLE)]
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


def delimited_rows(text: str, suffix: str, delimiter: str | None) -> Iterator[list[Any]]:
    if stated := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's own hint
        text, delimiter = text[stated.end() :], delimiter or stated[1]
    reader = _reader(text, delimiter or _delimiter_of(text, "\t" if suffix == ".tsv" else ","), strict=True)
    start = 1
    try:
        for row in reader:
            yield row
            start = reader.line_num + 1
    except csv.Error:
        raise unreadable(
            f"The row at line {start} has a quotation mark that is stray or never closed."
        ) from None


def workbook_rows(content: bytes, sheet: str | None) -> tuple[Iterable[list[Any]], dict[str, Any]]:
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
            if unpacked > LARGEST_UNPACKED:
                message = (
                    f"This workbook unpacks to more than {format_size(LARGEST_UNPACKED)}, so it is not read."
                )
                raise ProbeError(message, code="result_too_large", callers_fault=True)
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            s.name for s in workbook.sheets_metadata if s.visible == python_calamine.SheetVisibleEnum.Visible
        ]
        if sheet is not None and sheet not in names:
            raise invalid("sheet", f"The sheets are: {', '.join(names)}.{did_you_mean(sheet, names)}")
        if sheet is None:
            sheet = next((name for name in names if workbook.get_sheet_by_name(name).height), names[0])
        cells = workbook.get_sheet_by_name(sheet).to_python()
    except (python_calamine.CalamineError, zipfile.BadZipFile, IndexError) as error:
        raise unreadable(
            f"This is not a readable workbook; it may be damaged or have a password ({error})."
        ) from None
    return ([_cell(cell) for cell in row] for row in cells), {"sheet": sheet, "sheets": names}


def _cell(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
        else plain(value)
    )


def _header_place(sample: list[list[Any]]) -> int:
    """Above the header come titles: a lone cell, or a short row that a full row of words follows."""
    widths = [_extent(row) for row in sample]
    typical = max(sorted(widths)[len(widths) * 3 // 4 :][:1], default=0)
    full = next((place for place, width in enumerate(widths) if width >= typical), 0)
    if all(
        isinstance(cell, str) and not re.fullmatch(r"[-+\d.,/: %]*", cell) for cell in sample[full][:typical]
    ):
        return full
    return next((place for place, width in enumerate(widths) if width > 1 or typical == 1), 0)


def page(
    rows: Iterable[list[Any]], *, offset: int, limit: int, size: int, header_row: int | None
) -> dict[str, Any]:
    filled = filter(_extent, rows)
    sample = list(islice(filled, _SAMPLE))
    start = 0 if not sample else min(header_row, len(sample)) - 1 if header_row else _header_place(sample)
    header, wanted, total = sample[start] if sample else [], [], 0
    width = _extent(header)
    for total, row in enumerate(chain(sample[start + 1 :], filled), 1):
        width = max(width, _extent(row))
        if offset < total <= offset + limit:
            wanted.append(row)

    def padded(row: list[Any]) -> list[Any]:
        return row[:width] + [""] * (width - len(row))

    found = table([str(cell).strip() for cell in padded(header)], map(padded, wanted), limit=limit, size=size)
    above = [" ".join(str(cell) for cell in row[: _extent(row)]) for row in sample[:start]]
    return (
        found
        | {"truncated": total > offset + limit, "total_rows": total}
        | ({"above_header": above} if above else {})
    )
