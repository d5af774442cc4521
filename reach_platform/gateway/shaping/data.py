"""The parts of a result that hold the target's data, and which of them cannot be shaped."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from agent_reach import binary
from audit.field_paths import parse_document, steps_of
from probes.kinds.values import is_binary_type

Tree = dict[str, Any]  # None as a value means all that is below that key
WITHHELD = "(withheld, because it is not whole JSON)"
# The first line of a later page of JSON, which may lie inside a field that an earlier page named.
_STARTS_INSIDE_JSON = re.compile(
    r"""[\r\n]*+(?:\s*+"[^"\n]*+"\s*+:|\s*+[}\]]"""
    r"""|[ \t]++(?:[{\[]|(?:".*"|-?\d[\d.eE+-]*+|true|false|null),?\r?$))""",
    re.M,
)


class Unshapeable(Exception):
    """It may hold fields that must be hidden, in a form in which they cannot be told from the rest."""


def tree_of(paths: Iterable[list[str]]) -> Tree:
    tree: Tree = {}
    for *parents, name in sorted(paths, key=len, reverse=True):  # so that `orders` wins over `orders.id`
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = None
    return tree


def shape_data(value: Any, data_paths: Iterable[str], shape: Callable[[Any], Any]) -> Any:
    """`data_paths` are where a probe type puts the target's data. The rest of `value` is left as it is."""
    return _within(value, tree_of(map(steps_of, data_paths)) or None, shape)


def _within(value: Any, wrapper: Tree | None, shape: Callable[[Any], Any]) -> Any:
    if wrapper is None:
        return shape(value)
    if isinstance(value, list):
        return [_within(item, wrapper, shape) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _within(item, wrapper[key.casefold()], shape) if key.casefold() in wrapper else item
        for key, item in value.items()
    }


@lru_cache(maxsize=256)
def field_outside_json(names: tuple[str, ...]) -> re.Pattern[str]:
    """Finds one of them as XML, YAML, a form or a table's heading would name a field."""
    name = "(?:{})".format("|".join(re.escape(steps_of(entry)[-1]) for entry in names) or "(?!)")
    forms = (
        rf"""(?<![\w"]){name}['*]*+[ \t]*+[:=]""",
        rf"<(?:\w++:)?{name}[\s>]",
        rf"""(?:^|[,;\t|]) ?"?{name}"? *+(?:[,;\t|]|\r?$)""",
    )
    return re.compile("|".join(forms), re.I | re.M)


def require_maskable(data: Any, names: tuple[str, ...]) -> None:
    """Raises Unshapeable."""
    if binary.is_encoded(data) and not is_binary_type(str(data.get("media_type") or binary.UNKNOWN_TYPE)):
        raise Unshapeable  # text that did not decode
    is_text = names and isinstance(data, str) and parse_document(data) is None
    if is_text and (_STARTS_INSIDE_JSON.match(data) or field_outside_json(names).search(data)):
        raise Unshapeable
