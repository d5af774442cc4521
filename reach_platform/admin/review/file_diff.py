"""The whole difference between two versions of a file, shaped for a page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from django.utils.translation import gettext as _

from agent_reach.text import visible

_CONTEXT, _UNFOLDED = 3, 1000
_STYLES = {"+": "new", "-": "old"}

Runs = list[tuple[str, str]]  # neighbouring lines of one style, joined


@dataclass(frozen=True)
class FileDiff:
    first: Runs
    rest: Runs
    hidden: int  # the lines in `rest`
    before: int
    removed: int
    added: int

    @property
    def lost(self) -> int:
        return max(self.removed - self.added, 0)


def file_diff(before: str, after: str) -> FileDiff:
    # A carriage return is spelt out, unless every line of both versions ends in one.
    if not any(re.search(r"(?<!\r)\n", text) for text in (before, after)):
        before, after = before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = list(_unified(old, new))
    return FileDiff(
        first=_runs(lines[:_UNFOLDED]),
        rest=_runs(lines[_UNFOLDED:]),
        hidden=len(lines[_UNFOLDED:]),
        before=len(old),
        removed=sum(line[0] == "-" for line in lines),
        added=sum(line[0] == "+" for line in lines),
    )


def _unified(old: list[str], new: list[str]) -> Iterator[str]:
    old_at = new_at = 0
    for old_start, new_start, size in [*_same_blocks(old, new), (len(old), len(new), 0)]:
        yield from _marked("-", old[old_at:old_start])
        yield from _marked("+", new[new_at:new_start])
        old_at, new_at = old_start + size, new_start + size
        if size <= 2 * _CONTEXT + 1:
            yield from _marked(" ", old[old_start:old_at])
            continue
        yield from _marked(" ", old[old_start : old_start + _CONTEXT])
        skipped = {"first": old_start + _CONTEXT + 1, "last": old_at - _CONTEXT}
        yield "… " + _("Lines %(first)d to %(last)d stay as they are") % skipped
        yield from _marked(" ", old[old_at - _CONTEXT : old_at])


def _same_blocks(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int]]:
    """Where each starts on both sides, and its length. difflib takes minutes on a long file with many changes.

    After a difference it goes on at the nearest line that both sides have, so its time is linear.
    """
    old_at = new_at = 0
    while found := _next_shared(old, new, old_at, new_at):
        old_at, new_at = found
        while old_at < len(old) and new_at < len(new) and old[old_at] == new[new_at]:
            old_at, new_at = old_at + 1, new_at + 1
        yield *found, old_at - found[0]


def _next_shared(old: list[str], new: list[str], old_at: int, new_at: int) -> tuple[int, int] | None:
    """Lines without a word, such as blanks and braces, recur, so they count only at the same distance on both sides."""
    in_old, in_new = dict[str, int](), dict[str, int]()
    for step in range(max(len(old) - old_at, len(new) - new_at)):
        old_place, new_place = old_at + step, new_at + step
        old_line, new_line = "".join(old[old_place : old_place + 1]), "".join(new[new_place : new_place + 1])
        if old_line == new_line:
            return old_place, new_place
        if old_line in in_new:
            return old_place, in_new[old_line]
        if new_line in in_old:
            return in_old[new_line], new_place
        if re.search(r"\w", old_line):
            in_old.setdefault(old_line, old_place)
        if re.search(r"\w", new_line):
            in_new.setdefault(new_line, new_place)
    return None


def _marked(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + visible(line.removesuffix("\n"))
        if sign != " " and not line.endswith("\n"):
            yield "\\ " + _("No line break at the end of the file")


def _runs(lines: list[str]) -> Runs:
    return [
        (style, "\n".join(run)) for style, run in groupby(lines, lambda line: _STYLES.get(line[0], "quiet"))
    ]
