"""Turning a file's bytes into text, and showing untrusted text to people."""

import codecs
import unicodedata
from typing import NamedTuple

import webencodings

# Letters and marks that fonts draw as nothing.
_BLANK = {0x034F, 0x115F, 0x1160, 0x3164, 0xFFA0, *range(0xE0100, 0xE01F0)}


class NotText(ValueError):
    """Its message is the cause, such as "line 3 is not utf-8 text". The caller adds the remedy."""

    def __init__(self, encoding: str, line: int) -> None:
        super().__init__(f"line {line} is not {encoding} text")
        self.encoding, self.line = encoding, line


class Decoded(NamedTuple):
    text: str  # without a byte order mark
    encoding: str


def encoding_named(name: str) -> str:
    """The encoding's usual name. Raises ValueError."""
    try:
        "a".encode(name)  # also refuses codecs that are not for text, such as zip
    except (LookupError, ValueError):
        raise ValueError("expected an encoding such as utf-8, gb18030 or cp1252") from None
    found = codecs.lookup(name).name
    return "gbk" if found == "gb2312" else found  # files that are labelled gb2312 are GBK in practice


def decode(content: bytes, encoding: str = "utf-8") -> Decoded:
    """By the byte order mark, or else by `encoding`. Nothing is guessed or replaced. Raises NotText."""
    stated = webencodings.Encoding(encoding, codecs.lookup(encoding))
    try:
        text, used = webencodings.decode(content, stated, errors="strict")
    except UnicodeDecodeError as error:
        name = encoding if error.object == content else error.encoding  # they differ after a mark
        raise NotText(name, error.object[: error.start].count(b"\n") + 1) from None
    if "\0" in text:  # UTF-16 without its mark, or not text at all
        raise NotText(used.codec_info.name, text[: text.index("\0")].count("\n") + 1)
    return Decoded(text.removeprefix("\ufeff"), used.codec_info.name)


def visible(text: str) -> str:
    """Spell out characters that would hide, reorder or overwrite the text around them."""
    return "".join(
        f"[U+{ord(char):04X}]" if _is_invisible(char) else char for char in text.replace("\r\n", "\n")
    )


def _is_invisible(char: str) -> bool:
    if " " <= char <= "~" or char == "\n":
        return False
    return unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") or ord(char) in _BLANK
