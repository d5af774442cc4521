"""Which row of a table has the headings. Titles and notes may stand above it."""

import re
from dataclasses import dataclass

from agent_reach import ProbeError
from probes.kinds.base import invalid

_DEEPEST, _LONGEST_FIGURE = 12, 40
_NOT_A_WORD = re.compile(r"[-+\d.,/:% T()$€£¥']*\d[-+\d.,/:% ()$€£¥']*|-+|n/a|null|nan|#\S+[!?A]|=.+", re.I)
_PERIOD = re.compile(r"(19|20)\d\d(-\d\d){0,2}")


def _is_figure(text: str) -> bool:
    return bool(_NOT_A_WORD.fullmatch(text[:_LONGEST_FIGURE]))


@dataclass(frozen=True)
class Line:
    cells: dict[int, str]  # by column, without blanks
    after_gap: bool  # a blank row is above it

    @property
    def figures(self) -> list[str]:
        return [text for text in self.cells.values() if _is_figure(text)]

    @property
    def could_be_headings(self) -> bool:
        return len(self.cells) > 1 and all(_PERIOD.fullmatch(text) for text in self.figures)

    @property
    def has_run_of_years(self) -> bool:
        years = [int(text) for text in self.figures if len(text) == 4 and text.isdecimal()]
        return len(years) > 1 and years == list(range(years[0], years[0] + len(years)))

    @property
    def is_note(self) -> bool:
        """A lone cell, a label with its colon, or a line with a figure or a date."""
        has_label = any(re.search(r":( |$)|：", text) for text in self.cells.values())
        return len(self.cells) < 2 or has_label or (bool(self.figures) and not self.has_run_of_years)


def header_place(lines: list[Line]) -> int:
    """The first row of several cells, unless a later one has a better claim. Raises where that is unclear."""
    first = next((place for place, line in enumerate(lines) if len(line.cells) > 1), None)
    if first is None:
        return 0
    if first and sum(len(line.cells) > 1 for line in lines[first:]) < 2:
        raise _unclear(0, first)
    for place in range(first + 1, min(first + _DEEPEST, len(lines) - 1)):
        above, line, below = lines[first:place], lines[place], lines[place + 1 :]
        if not line.could_be_headings:
            continue
        under_notes = all(each.is_note for each in above)
        is_next = under_notes or all(len(each.cells) < 2 for each in above[1:])
        is_wider = _adds_columns(line, above, below)
        heads_figures = is_next and (under_notes or len(below) > 1) and _heads_figures(line, below)
        is_set_off = line.after_gap and not below[0].after_gap
        if (is_wider and (under_notes or is_set_off)) or (heads_figures and under_notes):
            return place
        if is_wider or heads_figures or (is_next and is_set_off and not line.figures):
            raise _unclear(first, place)
    if (
        lines[first].is_note
        and lines[first + 2 :]
        and _adds_columns(lines[first + 1], [lines[first]], lines[first + 2 :])
    ):
        raise _unclear(first, first + 1)
    return first


def _adds_columns(line: Line, above: list[Line], below: list[Line]) -> bool:
    """Whether it heads a column that the rows above leave blank. A table's corner is often blank."""
    added = line.cells.keys() - {min(line.cells)} - {column for each in above for column in each.cells}
    is_fuller = all(len(line.cells) > len(each.cells) + 1 for each in above)
    columns = line.cells.keys() - above[0].cells.keys() if is_fuller else added
    return any(sum(column in each.cells for each in below) * 2 > len(below) for column in columns)


def _heads_figures(line: Line, below: list[Line]) -> bool:
    if line.figures:
        return line.has_run_of_years and not any(each.has_run_of_years for each in below)
    columns = ([each.cells[column] for each in below if column in each.cells] for column in line.cells)
    return any(texts and all(map(_is_figure, texts)) for texts in columns)


def _unclear(one: int, other: int) -> ProbeError:
    # It quotes no cell, since the action may mask some columns.
    return invalid(
        "header_row",
        f"The headings could be in row {one + 1} or row {other + 1}, not counting blank rows. "
        "Call again with `header_row`; 1 shows every row.",
    )
