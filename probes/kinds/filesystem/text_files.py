"""Reading a text file, and writing new text in the form that the file already has."""

import codecs
import io
import string
from collections import Counter
from typing import NamedTuple

from agent_reach.text import Decoded, NotText, decode, encoding_named
from probes.kinds.base import invalid

_MARKS = {"utf-8": codecs.BOM_UTF8, "utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}
_EXAMPLES = "such as gb18030 or cp1252"


class Written(NamedTuple):
    text: str
    content: bytes
    encoding: str


def asked_encoding(name: str | None) -> str | None:
    """A caller may name none that garbles ASCII: a secret would then pass unrecognised."""
    if name is None:
        return None
    try:
        found = encoding_named(name)
        keeps_ascii = string.printable.encode(found) == string.printable.encode()
    except ValueError:
        found, keeps_ascii = "", False
    if not (keeps_ascii or found.startswith(("utf-8", "utf-16"))):
        raise invalid("encoding", f"Name an encoding {_EXAMPLES}.")
    return found


def read_text(content: bytes, asked: str | None, usual: str) -> Decoded:
    if asked and asked.startswith("utf-16") and not _marked_encoding(content) and b"\0" not in content:
        raise invalid("encoding", "This file is not UTF-16.")
    try:
        return decode(content, asked or usual)
    except NotText as error:
        raise invalid(
            "encoding",
            f"The file cannot be read: {error}. If it is text, name its `encoding`, {_EXAMPLES}, "
            "in the call or on the probe.",
        ) from None


def text_or_none(content: bytes, encoding: str) -> str | None:
    try:
        return decode(content, encoding).text
    except NotText:
        return None


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def rewritten(text: str, earlier: bytes, asked: str | None, usual: str) -> Written:
    """`text` with the byte order mark, encoding and line breaks of `earlier`, unless `asked` converts it."""
    marked = _marked_encoding(earlier)
    if marked and asked and not marked.startswith(asked.removesuffix("-sig")):
        marked = None
    encoding = marked or asked or usual
    old = text_or_none(earlier, encoding)
    if old is None and not (marked or asked):
        raise invalid(
            "encoding",
            f"The file that this would replace is not {usual} text. Name its `encoding`, {_EXAMPLES}, "
            f"or name {usual} to convert it.",
        )
    text = _with_line_breaks_of(old or "", text.removeprefix("\ufeff") if marked else text)
    try:
        return Written(text, _MARKS.get(marked or "", b"") + text.encode(encoding), encoding)
    except UnicodeError:
        raise invalid("content", f"Some characters cannot be written in {encoding}.") from None


def _marked_encoding(content: bytes) -> str | None:
    return next((name for name, mark in _MARKS.items() if content.startswith(mark)), None)


def _with_line_breaks_of(old: str, new: str) -> str:
    """Models write \\n. A line that was there keeps its break, and a new line gets the usual one."""
    if "\r" not in old:
        return new
    ended = [(body, line[len(body) :]) for line in lines_of(old) if (body := line.rstrip("\r\n")) != line]
    counts, breaks = Counter(end for _, end in ended), dict(ended)
    if len(counts) > 1 and "\r" in new:  # the caller tells the kinds apart
        return new
    usual = counts.most_common(1)[0][0]
    return "".join(
        line[:-1] + breaks.get(line[:-1], usual)
        if line.endswith("\n") and not line.endswith("\r\n")
        else line
        for line in lines_of(new)
    )
