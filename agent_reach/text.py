"""Showing untrusted text to people."""

import unicodedata

# Letters and marks that fonts draw as nothing.
_BLANK = {0x034F, 0x115F, 0x1160, 0x3164, 0xFFA0, *range(0xE0100, 0xE01F0)}


def visible(text: str) -> str:
    """Spell out characters that would hide, reorder or overwrite the text around them."""
    return "".join(
        f"[U+{ord(char):04X}]" if _is_invisible(char) else char for char in text.replace("\r\n", "\n")
    )


def _is_invisible(char: str) -> bool:
    if " " <= char <= "~" or char == "\n":
        return False
    return unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") or ord(char) in _BLANK
