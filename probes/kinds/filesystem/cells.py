"""What the readers of tables share."""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from agent_reach import ProbeError

Row = list[Any]

_TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?( (?:people|staff|users|employees|headcount))?"
    r"|sum|(head)?count|合 ?计|总 ?计|小 ?计|总人?数|共计?)"
    r"([ :]*$|[ :(]+\d.*|(?<![a-z])\d.*)"
)
_COUNT = re.compile(r"=.+|[-$€£¥共]? ?\d[\d.,% ]*( [A-Za-z]+|人)?")


@dataclass(frozen=True)
class Merged:
    """A cell that a merged cell covers. It has that cell's value, but nothing was typed in it."""

    value: Any


class NoValue(str):
    """An error such as #DIV/0!, or a formula whose result is not stored."""


class Fault(StrEnum):
    QUOTE = "The row at line {} has a quotation mark that is stray or never closed."
    DAMAGED = "This is not a readable workbook; it may be damaged or have a password ({})."
    UNPACKED = "This workbook unpacks to more than {}, so it is not read."
    FAR_CELL = "The cell {} makes the sheet too large to read. Delete it if it is there by mistake."


class Unreadable(ProbeError):
    def __init__(self, fault: Fault, detail: object) -> None:
        code = "result_too_large" if fault in (Fault.UNPACKED, Fault.FAR_CELL) else "upstream_error"
        super().__init__(fault.format(detail), code=code, callers_fault=True)
        self.fault, self.detail = fault, detail


def value_of(cell: Any) -> Any:
    return cell.value if isinstance(cell, Merged) else cell


def typed_cells(row: Row) -> dict[int, str]:
    """As text, by column, without blank and covered cells."""
    texts = ((column, str(cell).strip()) for column, cell in enumerate(row) if not isinstance(cell, Merged))
    return {column: text for column, text in texts if text}


def extent(row: Row) -> int:
    return next((end for end in range(len(row), 0, -1) if str(value_of(row[end - 1])).strip()), 0)


def is_total(row: Row) -> bool:
    """Of a row that is not blank: a label such as Total, and nothing else but figures."""
    label, *others = typed_cells(row).values()
    has_label = _TOTAL.fullmatch(unicodedata.normalize("NFKC", label).casefold())
    return bool(has_label) and all(_COUNT.fullmatch(text) for text in others)
