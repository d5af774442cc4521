import sys
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table


def tell(text: str) -> None:
    """For people. Standard output is kept for what a script would read."""
    print(text, file=sys.stderr)


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    if not rows:
        return
    table = Table(box=None, pad_edge=False)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row.values())
    width = None if sys.stdout.isatty() else 400  # in a pipe, a row stays on one line
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
