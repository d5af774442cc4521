"""What calamine leaves out of a sheet: errors, formulas with no result, number formats and merges."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from itertools import product
from typing import Any
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from probes.kinds.filesystem.cells import Fault, NoValue, Unreadable

_MOST_PLACES, _FREE_PLACES, _PLACES_PER_CELL = 10_000_000, 1_000_000, 50
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_LITERAL = r'"[^"]*"|\\.'

Place = tuple[int, int]  # row and column, from 0


@dataclass
class Marks:
    shown: dict[Place, str] = field(default_factory=dict)  # replaces the stored value
    merges: list[tuple[Place, Place]] = field(default_factory=list)
    height: int = 0
    width: int = 0
    cells: int = 0

    def reach(self, row: int, column: int) -> None:
        """Calamine holds the whole rectangle in memory, blank or not."""
        self.height, self.width = max(self.height, row + 1), max(self.width, column + 1)
        self.cells += 1
        if self.height * self.width > min(_MOST_PLACES, _FREE_PLACES + self.cells * _PLACES_PER_CELL):
            raise Unreadable(Fault.FAR_CELL, f"{_letters(column)}{row + 1}")


def marks_of(archive: ZipFile, sheet: str) -> Marks:
    if "xl/workbook.xml" in archive.namelist():
        return _xlsx_marks(archive, sheet)
    return _ods_marks(archive, sheet)


def has_marks(archive: ZipFile) -> bool:
    return not {"xl/workbook.xml", "content.xml"}.isdisjoint(archive.namelist())


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


@cache
def _column(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1


def _elements(archive: ZipFile, path: str, *names: str) -> Iterator[Element]:
    with archive.open(path) as source:
        for _, element in iterparse(source):
            if element.tag.rpartition("}")[2] in names:
                yield element
                element.clear()


def _attributes(element: Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _xlsx_path(archive: ZipFile, sheet: str) -> str:
    ids = {
        each.get("name"): _attributes(each)["id"] for each in _elements(archive, "xl/workbook.xml", "sheet")
    }
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return posixpath.normpath(posixpath.join("/xl", targets[ids[sheet]])).lstrip("/")


def _xlsx_formats(archive: ZipFile) -> dict[str, str]:
    """By style number, those that change what a number means: percentages and leading zeros."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    codes = _BUILT_IN_FORMATS | {
        each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")
    }
    formats = {}
    for number, style in enumerate(styles.iterfind("{*}cellXfs/*")):
        code = re.sub(r"\[[^\]]*\]|[_*].", "", codes.get(style.get("numFmtId", ""), "")).split(";")[0]
        bare = re.sub(_LITERAL, "", code)
        if "%" in bare:
            formats[str(number)] = "%"
        elif bare.count("0") > 1 and re.fullmatch(r"[-0 ()+]+", bare):
            formats[str(number)] = code
    return formats


def _percentage(number: Decimal) -> str:
    return f"{(number * 100).normalize():f}%"


def _formatted(stored: str, code: str) -> str | None:
    number = Decimal(f"{float(stored):.15g}")  # the digits that a spreadsheet keeps
    if code == "%":
        return _percentage(number)
    if number < 0 or number != number.to_integral_value():
        return None
    parts = re.findall(f"{_LITERAL}|.", code)
    digits = str(int(number)).zfill(parts.count("0"))
    spare = len(digits) - parts.count("0") + 1
    places = iter([digits[:spare], *digits[spare:]])
    return "".join(next(places) if part == "0" else part.removeprefix("\\").strip('"') for part in parts)


def _xlsx_shown(cell: Element, namespace: str, formats: dict[str, str]) -> str | None:
    kind, stored = cell.get("t", "n"), cell.findtext(namespace + "v")
    if kind == "e" and stored:
        return NoValue(stored)
    if stored:
        code = formats.get(cell.get("s", "0"))
        return _formatted(stored, code) if code and kind == "n" else None
    formula = cell.findtext(namespace + "f")
    if formula is None or (kind == "str" and stored is not None):  # its result is the empty text
        return None
    return NoValue(f"={formula or '(formula)'}")


def _xlsx_marks(archive: ZipFile, sheet: str) -> Marks:
    marks, formats, row = Marks(), _xlsx_formats(archive), -1
    for element in _elements(archive, _xlsx_path(archive, sheet), "row"):
        row, column = int(element.get("r", row + 2)) - 1, -1
        namespace = element.tag.removesuffix("row")
        for cell in element:
            letters = cell.get("r", "").rstrip("0123456789")
            column = _column(letters[:4].upper()) if letters else column + 1
            if len(cell):
                marks.reach(row, column)
                if shown := _xlsx_shown(cell, namespace, formats):
                    marks.shown[row, column] = shown
    return marks


def _ods_shown(cell: Element, about: dict[str, Any]) -> str | None:
    text = "".join(part for line in cell.iterfind("{*}p") for part in line.itertext())
    if "formula" in about and re.fullmatch(r"#[A-Z/0]+[!?]?|Err:\d+", text):
        return NoValue(text)
    if "formula" in about and not len(cell) and "value-type" not in about:
        return NoValue("=" + about["formula"].partition("=")[2])
    if about.get("value-type") == "percentage":
        return _percentage(Decimal(about["value"]))
    return text if about.get("value-type") == "float" and re.fullmatch(r"0\d[-\d ]*", text) else None


def _ods_marks(archive: ZipFile, sheet: str) -> Marks:
    """Calamine loads every sheet of this format at once, so each is measured."""
    marks, wanted, row = Marks(), Marks(), 0
    for element in _elements(archive, "content.xml", "table", "table-row"):
        if not element.tag.endswith("row"):
            wanted = marks if _attributes(element).get("name") == sheet else wanted
            marks, row = Marks(), 0
            continue
        rows, column = int(_attributes(element).get("number-rows-repeated", 1)), 0
        for cell in element:
            about = _attributes(cell)
            columns = int(about.get("number-columns-repeated", 1))
            if len(cell) or about.keys() & {"value-type", "formula"}:
                marks.reach(row + rows - 1, column + columns - 1)
                if shown := _ods_shown(cell, about):
                    places = product(range(row, row + rows), range(column, column + columns))
                    marks.shown |= dict.fromkeys(places, shown)
                down, across = (int(about.get(f"number-{way}-spanned", 1)) - 1 for way in ("rows", "columns"))
                if down or across:
                    marks.merges.append(((row, column), (row + down, column + across)))
            column += columns
        row += rows
    return wanted
