"""Reading and rewriting the text of a rule's expression. The CEL library offers no syntax tree."""

import re
from functools import lru_cache

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_BARE = re.compile(rf"({_STRING})|(?<![\w.])(user|agent|action)(?!\w|\s*(?:\[|\.\s*\w+\b(?!\s*\()))")
_DIVISION = re.compile(rf"({_STRING}|//.*)|/")
_FIELD = re.compile(
    rf"{_STRING}|(has\(\s*)?(?<![\w.])(params|user|agent|action|facts|session|total|ip|now)\b"
    rf"((?:\s*\.\s*\w+\b(?!\s*\()|\[(?:{_STRING})\])*)"
)

Path = tuple[str, ...]


@lru_cache(maxsize=1024)
def fields_in(expression: str) -> list[tuple[bool, Path]]:
    """Each path that it reads, and whether that is inside has()."""
    found = (match for match in _FIELD.finditer(expression) if match[2])
    return [(bool(match[1]), _path(match)) for match in found]


def _path(match: re.Match[str]) -> Path:
    return (match[2], *re.findall(r"""[^.\[\]"'\s][^.\[\]"']*(?<!\s)""", match[3]))


def _overlap(one: Path, other: Path) -> bool:
    return one[: len(other)] == other[: len(one)]


@lru_cache(maxsize=4096)
def reads(expression: str, *names: str) -> bool:
    """Whether it reads any of these variables or dotted paths, or something that holds one."""
    return any(_overlap(path, tuple(name.split("."))) for _, path in fields_in(expression) for name in names)


@lru_cache(maxsize=4096)
def runnable(expression: str, unknown: tuple[str, ...] = ()) -> str:
    """What CEL is given in place of the text as written."""
    # `action == "x"` means its name. As written, it would compare an object and never be true.
    text = _BARE.sub(lambda match: match[1] or f"{match[2]}.name", expression)
    if reads(text, "facts"):  # a target may send 9 or 9.0, and half of either is 4.5
        text = _DIVISION.sub(lambda match: match[1] or "* 1.0 /", text)

    def hide(match: re.Match[str]) -> str:
        """An unknown becomes an error, which && and || ignore where the other side decides."""
        if match[2] and any(_overlap(_path(match), tuple(name.split("."))) for name in unknown):
            return f"{match[1] or ''}dyn(1/0).unknown"
        return match[0]

    return _FIELD.sub(hide, text) if unknown else text


def names_quoted_in(expression: str) -> set[str]:
    return {text[1:-1] for text in re.findall(_STRING, expression)}
