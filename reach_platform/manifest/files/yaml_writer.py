"""Manifest entries as YAML that reads back as the same values, in YAML 1.1 and 1.2.

Written here because libyaml cannot indent a list below its key, and the emitters in Python are too slow
for a large import.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agent_reach import exact_json

# Starts with a letter or a slash, and is none of the words that YAML 1.1 reads as a boolean or null.
_SURELY_TEXT = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)(?:[^\W\d_]|/|\$)", re.I)
_ENDS_PLAIN_TEXT = re.compile(r": | #|[: ]$")
_LONGEST_PLAIN_KEY = 200


def _scalar(value: Any) -> str:
    if isinstance(value, float | Decimal):
        return re.sub(r"^(-?\d+)(?=[eE]|$)", r"\1.0", str(value))  # YAML 1.1 needs the point
    if not isinstance(value, str):
        return exact_json.dumps(value)
    if not value.isprintable():
        return exact_json.dumps(value).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
    if _SURELY_TEXT.match(value) and not _ENDS_PLAIN_TEXT.search(value):
        return value
    return "'" + value.replace("'", "''") + "'"


def _is_block(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and bool(value)


def _lines(block: Any, indent: str, first: str) -> Iterator[str]:
    """`first` stands in for the indent of the first line, where that follows a list's dash."""
    deeper = f"{indent}  "
    if isinstance(block, dict):
        for key, value in block.items():
            name = _scalar(key)
            head = f"{first}{name}:" if len(name) <= _LONGEST_PLAIN_KEY else f"{first}? {name}\n{indent}:"
            if _is_block(value):
                yield head
                yield from _lines(value, deeper, deeper)
            else:
                yield f"{head} {_scalar(value)}"
            first = indent
    else:
        for item in block:
            if _is_block(item):
                yield from _lines(item, deeper, f"{first}- ")
            else:
                yield f"{first}- {_scalar(item)}"
            first = indent


def escaped(value: Any) -> Any:
    """Or a vendor's description could read a secret from the environment."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"\$\{(?!file:[^}]+\})", "$${", value) if isinstance(value, str) else value


def as_yaml(entries: dict[str, Any], *, escape: bool = True) -> str:
    return "".join(f"{line}\n" for line in _lines(escaped(entries) if escape else entries, "", ""))
