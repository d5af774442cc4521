"""From YAML text to plain values and their lines. Limits are counted as it reads, with aliases expanded."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import ruamel.yaml
import yaml
from ruamel.yaml.error import MarkedYAMLError

from agent_reach import exact_json
from probes.schema import KeyPath

MAX_BYTES = 10 * 1024 * 1024
MAX_VALUES = 1_000_000
# What the parser in Python reads in a few seconds.
_SLOW_MAX_CHARACTERS, _SLOW_MAX_EVENTS = 2_000_000, 100_000
_STANDARD_TAG = "tag:yaml.org,2002:"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# Stricter than YAML, so that 007 and 0x1F stay as they were typed.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,300}", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)?(\.\d+|(?<=\d)(?=[eE]))([eE][-+]?\d{1,2})?", re.ASCII)
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")

_PASTED = {
    r"^ *```": "Remove the ``` lines around the text.",
    r"^[ \t]*(//|/\*)": "Remove the comment: only YAML has comments, and they start with #.",
    r"^ *\xa0|:\xa0": "Replace the no-break spaces with plain ones.",
    r'^[ \t]*“|^[ \t]*"?\w+"?：': "Type quotes and colons in ASCII.",
}

Expand = Callable[[str, KeyPath], str]


class YamlError(Exception):
    def __init__(self, line: int, message: str) -> None:
        """`line` counts from 0."""
        super().__init__(f"{line + 1}: {message}")


class Parsed(NamedTuple):
    data: Any
    first_line: int
    # By the id of each mapping and list: the line of each of its keys or items.
    lines: dict[int, Any]

    def line_of(self, path: KeyPath) -> int:
        """From 1. For a path that leaves the data, the line of its last step that is there."""
        value, line = self.data, self.first_line
        for step in path:
            try:
                line, value = self.lines[id(value)][step], value[step]
            except (LookupError, TypeError):
                break
        return line + 1


def parse(text: str, expand: Expand | None) -> Parsed:
    """`expand` replaces the variables in a value. Raises YamlError."""
    if found := _CONTROL.search(text):
        message = f"holds the control character U+{ord(found[0]):04X}. Remove it, and save the file as UTF-8."
        raise YamlError(text.count("\n", 0, found.start()), message)
    try:
        return _Builder(iter(yaml.CBaseLoader(text).get_event, None), expand).document()
    except yaml.MarkedYAMLError as error:
        refusal = _syntax_error(error, text)
    # libyaml has the syntax of YAML 1.1. It refuses a few forms of 1.2, such as [::1] and "\ud83d\ude00".
    if len(text) <= _SLOW_MAX_CHARACTERS:
        events = ruamel.yaml.YAML(typ="safe", pure=True).parse(text)
        try:
            return _Builder(islice(events, _SLOW_MAX_EVENTS), expand).document()
        except MarkedYAMLError as error:
            refusal = _syntax_error(error, text)
        except (StopIteration, AssertionError, ValueError):  # too long; an unknown version; a wrong escape
            pass
    raise refusal


def paste_hint(text: str, line: int) -> str:
    """What a chat or a word processor may have left on this line, counted from 0, or just above it."""
    near = "\n".join(text.split("\n", line + 1)[max(line - 2, 0) : line + 1])
    return next((f" {hint}" for pattern, hint in _PASTED.items() if re.search(pattern, near, re.M)), "")


def _syntax_error(error: Any, text: str) -> YamlError:
    """Without the parser's excerpt of the line, which may hold a secret."""
    line, hint = error.problem_mark.line, ""
    written = "".join(text.split("\n", line + 1)[line : line + 1])
    if pasted := paste_hint(text, line):
        hint = pasted
    elif "\t" in written:
        hint = " Indent with spaces, not tabs."
    elif "mapping values" in error.problem:
        hint = " Check the indentation here and above, and that a plain space follows each colon."
    elif "escape" in error.problem or "hexadecimal" in error.problem:
        hint = " Between double quotes, write a backslash twice."
    return YamlError(line, f"not valid: {error.problem}.{hint}")


class _Anchored(NamedTuple):
    value: Any
    size: int
    values: int
    height: int


class _Builder:
    """Reads the events of either parser. An alias gives the same object as its anchor, not a copy."""

    def __init__(self, events: Iterator[Any], expand: Expand | None) -> None:
        self._next = events.__next__
        self._expand = expand
        self._anchors: dict[str, _Anchored] = {}
        self._lines: dict[int, Any] = {}
        self._size = self._values = self._deepest = 0

    def document(self) -> Parsed:
        data, first_line = None, 0
        while (kind := type(self._next()).__name__) != "StreamEndEvent":
            if kind != "DocumentStartEvent":
                continue
            event = self._next()
            if data is None:
                data, first_line = self._value(event, ()), event.start_mark.line
            elif getattr(event, "value", None) != "":
                raise YamlError(event.start_mark.line, "a second document starts here. Keep one to a file.")
        return Parsed(data, first_line, self._lines)

    def _count(self, event: Any, size: int, values: int, depth: int) -> None:
        self._size += size
        self._values += values
        self._deepest = max(self._deepest, depth)
        if self._size > MAX_BYTES:
            excess = "is over 10 MB once its aliases and variables are expanded"
        elif self._values > MAX_VALUES:
            excess = f"holds more than {MAX_VALUES:,} values"
        elif depth > exact_json.MAX_DEPTH:
            excess = f"is nested more than {exact_json.MAX_DEPTH} deep"
        else:
            return
        raise YamlError(event.start_mark.line, f"the file {excess}.")

    def _value(self, event: Any, path: KeyPath) -> Any:
        if type(event).__name__ == "AliasEvent":
            if (anchored := self._anchors.get(event.anchor)) is None:
                message = "not valid: the alias is not defined. Quote a value that starts with *."
                raise YamlError(event.start_mark.line, message)
            self._count(event, anchored.size, anchored.values, len(path) + anchored.height)
            return anchored.value
        if event.anchor is None:
            return self._written(event, path)
        size, values, deepest, self._deepest = self._size, self._values, self._deepest, 0
        value = self._written(event, path)
        height, self._deepest = self._deepest - len(path), max(self._deepest, deepest)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, self._values - values, height)
        return value

    def _written(self, event: Any, path: KeyPath) -> Any:
        kind = type(event).__name__
        if kind == "ScalarEvent":
            return self._scalar(event, path)
        self._count(event, 1, 1, len(path))
        return self._mapping(path) if kind == "MappingStartEvent" else self._list(path)

    def _list(self, path: KeyPath) -> list[Any]:
        items, lines = list[Any](), list[int]()
        while type(event := self._next()).__name__ != "SequenceEndEvent":
            lines.append(event.start_mark.line)
            items.append(self._value(event, (*path, len(items))))
        self._lines[id(items)] = lines
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own, lines, sources = dict[str, Any](), dict[str, int](), list[Any]()
        while type(event := self._next()).__name__ != "MappingEndEvent":
            key, line = self._key(event, path), event.start_mark.line
            if key == "<<" and not getattr(event, "style", None):
                given = self._value(self._next(), (*path, key))
                sources += (added := given if isinstance(given, list) else [given])
                if not all(isinstance(source, dict) for source in added):
                    raise YamlError(line, "`<<` takes a mapping, or a list of them.")
            elif key in own:
                raise YamlError(line, f"{key}: this key is already set on line {lines[key] + 1}.")
            else:
                own[key], lines[key] = self._value(self._next(), (*path, key)), line
        if sources:
            sources.reverse()  # the first wins
            own = {key: value for source in sources for key, value in source.items()} | own
            lines = {key: at for source in sources for key, at in self._lines[id(source)].items()} | lines
        self._lines[id(own)] = lines
        return own

    def _key(self, event: Any, path: KeyPath) -> str:
        if type(event).__name__ == "ScalarEvent":
            key = self._text(event, event.value, values=0, depth=0)
            if event.anchor:
                self._anchors[event.anchor] = _Anchored(key, len(key.encode()), 1, 0)
            return key
        if type(event).__name__ == "AliasEvent" and type(named := self._value(event, path)) in (str, int):
            return str(named)
        raise YamlError(event.start_mark.line, "a key must be plain text. Quote a value that starts with {.")

    def _text(self, event: Any, text: str, *, values: int, depth: int) -> str:
        if not text.isascii():  # joins the surrogate pairs that JSON writes for an emoji
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "\0" in text:
            raise YamlError(event.start_mark.line, "text cannot hold a NUL character.")
        self._count(event, len(text.encode()), values, depth)
        return text

    def _scalar(self, event: Any, path: KeyPath) -> Any:
        written, tag = event.value, event.tag
        # Or `when: ! has(params.note)` would lose its negation.
        if tag and not tag.startswith(_STANDARD_TAG):
            raise YamlError(event.start_mark.line, "YAML reads ! as a tag. Quote a value that starts with !.")
        text = self._expand(written, path) if self._expand and "${" in written else written
        text = self._text(event, text, values=1, depth=len(path))
        if tag == f"{_STANDARD_TAG}str" or (event.style and not tag):
            return text
        if written in _WORDS:
            return _WORDS[written]
        if _INTEGER.fullmatch(text):
            return int(text)
        if len(text) < 200 and _DECIMAL.fullmatch(text):
            number = exact_json.number(text)
            # A variable may be a secret that only looks like a number.
            return number if text == written or str(number) == text else text
        return text
