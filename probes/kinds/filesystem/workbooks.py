"""Rows from Excel and OpenDocument workbooks."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from probes.kinds.filesystem.cell_marks import Marks, has_marks, marks_of
from probes.kinds.filesystem.cells import Fault, Merged, Row, Unreadable
from probes.kinds.values import plain
from probes.units import format_size

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_UNPACKED = 128 * 1024 * 1024


class Workbook:
    """Raises Unreadable."""

    def __init__(self, content: bytes) -> None:
        self._archive = None
        with _as_unreadable():
            if content.startswith(b"PK"):
                archive = zipfile.ZipFile(io.BytesIO(content))
                if sum(entry.file_size for entry in archive.infolist()) > LARGEST_UNPACKED:
                    raise Unreadable(Fault.UNPACKED, format_size(LARGEST_UNPACKED))
                self._archive = archive if has_marks(archive) else None
                if "content.xml" in archive.namelist():
                    marks_of(archive, "")  # refuses a far cell before calamine loads it
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        self.sheets = [
            sheet.name
            for sheet in self._book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if not self.sheets:
            raise Unreadable(Fault.DAMAGED, "no visible sheet")

    @property
    def has_bare_values(self) -> bool:
        """True of the binary formats, whose errors and number formats calamine does not give."""
        return self._archive is None

    def rows(self, name: str) -> list[Row]:
        """From the sheet's first row, and its first column that is in use."""
        with _as_unreadable():
            marks = marks_of(self._archive, name) if self._archive else Marks()
            sheet = self._book.get_sheet_by_name(name)
            stored = sheet.to_python(skip_empty_area=False) if sheet.height else []
            merges = sheet.merged_cell_ranges or marks.merges
        width = max(marks.width, len(stored[0]) if stored else 0)
        stored += [[] for _ in range(marks.height - len(stored))]
        rows = [[*map(_value, row), *[""] * (width - len(row))] for row in stored]
        for (row, column), shown in marks.shown.items():
            rows[row][column] = shown
        for (top, left), (bottom, right) in merges:
            if top < len(rows) and left < width and rows[top][left] != "":
                _cover(rows, range(top, min(bottom + 1, len(rows))), range(left, min(right + 1, width)))
        margin = next((column for column in range(width) if any(row[column] != "" for row in rows)), 0)
        return [row[margin:] for row in rows] if margin else rows


def _cover(rows: list[Row], down: range, across: range) -> None:
    value = rows[down[0]][across[0]]
    covered = Merged(value)
    for row, column in product(down, across):
        if isinstance(rows[row][column], Merged):  # overlapping merges could take without end
            raise Unreadable(Fault.DAMAGED, "merged cells overlap")
        rows[row][column] = covered
    rows[down[0]][across[0]] = value


def _value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return plain(cell)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ParseError,
        LookupError,
        ValueError,
        ArithmeticError,
    ) as error:
        raise Unreadable(Fault.DAMAGED, str(error)[:200]) from None
