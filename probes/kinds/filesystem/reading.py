"""What a read returns for a file's bytes: lines, rows, or the bytes themselves."""

import mimetypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agent_reach import Request, binary
from probes.kinds.base import invalid
from probes.kinds.filesystem import delimited, tables, workbooks
from probes.kinds.filesystem.cells import Row, typed_cells
from probes.kinds.filesystem.text_files import asked_encoding, lines_of, read_text
from probes.kinds.values import is_binary_type
from probes.schema import did_you_mean

ROWS, LINES = 100, 1000
_LONGEST_COVER = 10
_ALWAYS_BYTES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")
_BARE_VALUES = (
    "In this format an error or a merged cell may read as blank, and a number has no leading zeros or percent sign. "
    "A copy saved as .xlsx keeps them."
)


def read(path: Path, content: bytes, request: Request, usual_encoding: str) -> dict[str, Any]:
    params, suffix = request.params, path.suffix.lower()
    if suffix in workbooks.SUFFIXES:
        book = workbooks.Workbook(content)
        sheet, rows = _sheet(book, params.get("sheet"))
        notices = [_BARE_VALUES] if book.has_bare_values else []
        if "sheet" not in params and len(book.sheets) > 1:
            notices.append("This is one of the workbook's `sheets`. Name another as `sheet` to read it.")
        found = _rows(rows, request, notices)
        return found | {"sheet": sheet, "sheets": book.sheets}
    media_type = mimetypes.guess_type(path.name)[0] or ""
    # The system's table names many a source file, such as .ts, as media, so the content decides too.
    if is_binary_type(media_type) and (b"\0" in content or suffix in _ALWAYS_BYTES):
        return binary.encode(content, media_type)
    text, encoding = read_text(content, asked_encoding(params.get("encoding")), usual_encoding)
    if suffix in delimited.SUFFIXES:
        found = _rows(delimited.read_rows(text, suffix, params.get("delimiter")), request, [])
    else:
        found = _lines(lines_of(text), params)
    return found | {"encoding": encoding}


def _sheet(book: workbooks.Workbook, asked: str | None) -> tuple[str, list[Row]]:
    if asked is None:
        return _first_table(book)
    if asked not in book.sheets:
        raise invalid("sheet", f"The sheets are: {', '.join(book.sheets)}.{did_you_mean(asked, book.sheets)}")
    return asked, book.rows(asked)


def _first_table(book: workbooks.Workbook) -> tuple[str, list[Row]]:
    """A cover sheet has a few lines of text, but no table."""
    first = None
    for name in book.sheets:
        rows = book.rows(name)
        widths = [width for row in rows if (width := len(typed_cells(row)))]
        if sum(width > 1 for width in widths) > 1 or len(widths) > _LONGEST_COVER:
            return name, rows
        if widths and first is None:
            first = name, rows
    return first or (book.sheets[0], [])


def _lines(lines: list[str], params: dict[str, Any]) -> dict[str, Any]:
    offset = int(params.get("offset", 0))
    end = offset + int(params.get("limit", LINES))
    given = lines[offset:end]
    found = {"text": "".join(given), "truncated": len(lines) > end, "total_lines": len(lines)}
    return _noticed(_part("lines", offset, len(given), len(lines)), found)


def _rows(rows: Iterable[Row], request: Request, notices: list[str]) -> dict[str, Any]:
    offset = int(request.params.get("offset", 0))
    found = tables.page(
        rows,
        offset=offset,
        limit=int(request.params.get("limit", ROWS)),
        size=request.max_result_size,
        header_row=int(request.params.get("header_row", 0)),
    )
    if "totals_at" in found:
        notices = [
            *notices,
            "`totals_at` lists the rows that look like totals, counted from 0. Leave them out of sums.",
        ]
    return _noticed(_part("rows", offset, len(found["rows"]), found["total_rows"]) + notices, found)


def _part(unit: str, offset: int, given: int, total: int) -> list[str]:
    if given == total:
        return []
    onward = f" Go on with `offset`: {offset + given}." if offset + given < total else ""
    return [
        f"This is only a part of the file: {given} of its {total} {unit}.{onward} "
        f"A write replaces the whole file, so writing back only this part would delete the other {total - given}."
    ]


def _noticed(notices: list[str], found: dict[str, Any]) -> dict[str, Any]:
    """First, so that a client that shortens a long answer keeps it."""
    return {"notice": " ".join(notices)} | found if notices else found
