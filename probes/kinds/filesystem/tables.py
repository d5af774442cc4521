"""One page of a table's rows, under its headings."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from probes.kinds.base import invalid
from probes.kinds.filesystem.cells import Row, extent, is_total, typed_cells, value_of
from probes.kinds.filesystem.header import Line, header_place
from probes.kinds.values import table

_SAMPLE = 50


def page(rows: Iterable[Row], *, offset: int, limit: int, size: int, header_row: int) -> dict[str, Any]:
    filled = _filled(rows)
    sample = list(islice(filled, _SAMPLE))
    lines = [Line(typed_cells(row), after_gap) for row, after_gap in sample]
    if sample and header_row > len(sample):
        raise invalid("header_row", f"There are only {len(sample)} rows that are not blank.")
    start = header_row - 1 if header_row else header_place(lines)
    header, wanted, total = sample[start][0] if sample else [], [], 0
    width = extent(header)
    for total, (row, _) in enumerate(chain(sample[start + 1 :], filled), 1):
        width = max(width, extent(row))
        if offset < total <= offset + limit:
            wanted.append(row)

    def padded(row: Row) -> Row:
        return [*map(value_of, row[:width]), *[""] * (width - len(row))]

    found = table([str(cell).strip() for cell in padded(header)], map(padded, wanted), limit=limit, size=size)
    found |= {"truncated": total > offset + limit, "total_rows": total}
    if above := [" ".join(line.cells.values()) for line in lines[:start]]:
        found["above_header"] = above
    if totals := [place for place, row in enumerate(wanted) if is_total(row)]:
        found["totals_at"] = totals
    return found


def _filled(rows: Iterable[Row]) -> Iterator[tuple[Row, bool]]:
    """Each row in which something was typed, and whether a blank one is above it."""
    after_gap = False
    for row in rows:
        is_filled = any(value_of(cell) is cell and str(cell).strip() for cell in row)
        if is_filled:
            yield row, after_gap
        after_gap = not is_filled
